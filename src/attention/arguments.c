/* Checks the arguments of attention, before anything is written. */
#include "attention/problem.h"
#include "base/structs.h"
#include "kernels/tiers.h"

#include <math.h>

static lowgemm_status check_shapes(Problem *p) {
    lowgemm_attention *a = &p->given;
    TRY(lowgemm_resolve_tensor("q", &a->q, false));
    TRY(lowgemm_resolve_tensor("k", &a->k, true));
    TRY(lowgemm_resolve_tensor("v", &a->v, true));
    const size_t heads = a->q.shape[HEADS];
    p->batches = a->q.shape[BATCHES];
    p->queries = a->q.shape[ROWS];
    p->d = a->q.shape[COLUMNS];
    p->kv_heads = a->k.shape[HEADS];
    p->keys = a->listed_keys ? a->listed_keys : a->k.shape[ROWS];
    p->dv = a->v.shape[COLUMNS];
    TRY(lowgemm_check_head_size("q", p->d));
    TRY(lowgemm_check_head_size("v", p->dv));
    TRY(lowgemm_check_axis("k", &a->k, BATCHES, p->batches, true));
    TRY(lowgemm_check_axis("k", &a->k, COLUMNS, p->d, false));
    TRY(lowgemm_check_axis("v", &a->v, BATCHES, p->batches, true));
    TRY(lowgemm_check_axis("v", &a->v, HEADS, p->kv_heads, false));
    TRY(lowgemm_check_axis("v", &a->v, ROWS, a->k.shape[ROWS], false));
    if (p->kv_heads ? heads % p->kv_heads : heads)
        return FAIL(LOWGEMM_INVALID, "k: expected a number of heads that divides q's %zu, got %zu",
                    heads, p->kv_heads);
    if ((double)p->batches * (double)heads * (double)p->queries > (double)MOST_TENSOR_ROWS)
        return FAIL(LOWGEMM_INVALID, "q: expected at most %zu rows in all", MOST_TENSOR_ROWS);
    if ((uint64_t)p->batches * smaller(a->listed_keys, MOST_TENSOR_ROWS) > MOST_TENSOR_ROWS / 4)
        return FAIL(LOWGEMM_INVALID, "listed_keys: expected at most %zu in all",
                    MOST_TENSOR_ROWS / 4);
    p->group = p->kv_heads ? heads / p->kv_heads : 0;
    p->rows = p->group * p->queries;

    p->out = (lowgemm_tensor){
        .data = a->out, .shape = {p->batches, heads, p->queries, p->dv}, .type = a->out_type};
    memcpy(p->out.byte_strides, a->out_byte_strides, sizeof a->out_byte_strides);
    return lowgemm_resolve_tensor("out", &p->out, false);
}

static lowgemm_status check_mask(Problem *p) {
    lowgemm_tensor *mask = &p->given.mask;
    const size_t *shape = mask->shape;
    p->has_mask = mask->data || shape[BATCHES] || shape[HEADS] || shape[ROWS] || shape[COLUMNS];
    if (!p->has_mask)
        return p->given.slopes ? FAIL(LOWGEMM_INVALID, "slopes: expected a mask for them to scale")
                               : LOWGEMM_OK;
    TRY(lowgemm_resolve_tensor("mask", mask, false));
    TRY(lowgemm_check_axis("mask", mask, BATCHES, p->batches, true));
    TRY(lowgemm_check_axis("mask", mask, HEADS, p->given.q.shape[HEADS], true));
    TRY(lowgemm_check_axis("mask", mask, ROWS, p->queries, true));
    return lowgemm_check_axis("mask", mask, COLUMNS, p->keys, false);
}

static lowgemm_status check_factors(lowgemm_attention *a) {
    if (!isfinite(a->scale))
        return FAIL(LOWGEMM_INVALID, "scale: expected a finite number, got %g", (double)a->scale);
    if (!isfinite(a->softcap) || a->softcap < 0)
        return FAIL(LOWGEMM_INVALID, "softcap: expected a finite number above 0, got %g",
                    (double)a->softcap);
    if (a->scale == 0) a->scale = (float)(1 / sqrt((double)a->q.shape[COLUMNS]));
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_make_problem(const lowgemm_attention *attention, Problem *problem) {
    const Tier *tier;
    TRY(READ_STRUCT("attention", attention, &problem->given));
    TRY(check_shapes(problem));
    TRY(lowgemm_check_rows_apart(&problem->out));
    TRY(check_mask(problem));
    TRY(check_factors(&problem->given));
    const lowgemm_compute compute = problem->given.compute;
    if (compute && compute != LOWGEMM_COMPUTE_FP32 && compute != LOWGEMM_COMPUTE_INT16)
        return FAIL(LOWGEMM_INVALID, "compute: expected FP32 or INT16, got %d", (int)compute);
    TRY(lowgemm_current_tier(&tier));
    problem->kernel = compute == LOWGEMM_COMPUTE_INT16 ? tier->kernels->int16_attention
                                                       : tier->kernels->attention;
    return LOWGEMM_OK;
}

static lowgemm_status check_cells(const Problem *p, size_t part, size_t parts) {
    const lowgemm_attention *a = &p->given;
    if (!a->cells) return LOWGEMM_OK;
    if (!a->listed_keys)
        return FAIL(LOWGEMM_INVALID, "listed_keys: expected at least 1 beside cells, got 0");
    const size_t count = p->batches * a->listed_keys;
    const int32_t rows = (int32_t)a->k.shape[ROWS];
    for (size_t i = part_start(count, part, parts), end = part_start(count, part + 1, parts);
         i < end; i++)
        if (a->cells[i] >= rows)
            return FAIL(LOWGEMM_INVALID, "cells[%zu]: expected less than k's %d rows, got %d", i,
                        (int)rows, (int)a->cells[i]);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_attention_memory(const Call *call, size_t part, size_t parts) {
    const Problem *p = (const Problem *)call;
    const lowgemm_attention *a = &p->given;
    const size_t per_head = a->q.shape[HEADS] * sizeof(float);
    enum { WRITTEN = 2 };
    const Buffer buffers[] = {buffer_of("out", &p->out),
                              {"scratch", call->scratch, call->scratch_bytes},
                              buffer_of("q", &a->q),
                              buffer_of("k", &a->k),
                              buffer_of("v", &a->v),
                              buffer_of("mask", &a->mask),
                              {"slopes", a->slopes, a->slopes ? per_head : 0},
                              {"sinks", a->sinks, a->sinks ? per_head : 0},
                              {"cells", a->cells, p->batches * a->listed_keys * sizeof *a->cells}};
    TRY(lowgemm_check_buffers(buffers, sizeof buffers / sizeof *buffers, WRITTEN));
    return check_cells(p, part, parts);
}
