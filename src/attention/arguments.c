/* Checks the arguments of attention, before anything is written. */
#include "attention/problem.h"
#include "base/structs.h"
#include "kernels/tiers.h"

#include <math.h>

#define MOST_ROWS ((size_t)INT32_MAX)

static const char *const AXES[] = {"batches", "heads", "rows", "columns"};

static bool is_empty(const lowgemm_tensor *tensor) {
    return !tensor->shape[BATCHES] || !tensor->shape[HEADS] || !tensor->shape[ROWS] ||
           !tensor->shape[COLUMNS];
}

static size_t row_bytes(const lowgemm_tensor *tensor) {
    return cell_bytes(tensor->type, tensor->shape[COLUMNS]);
}

/* From the first byte to the end of the last row. */
static size_t extent_of(const lowgemm_tensor *tensor) {
    if (is_empty(tensor)) return 0;
    size_t extent = row_bytes(tensor);
    for (int axis = BATCHES; axis <= ROWS; axis++)
        extent += (tensor->shape[axis] - 1) * tensor->byte_strides[axis];
    return extent;
}

static lowgemm_status check_type(const char *name, const lowgemm_tensor *tensor, bool is_cache) {
    const lowgemm_type type = tensor->type;
    if (type == LOWGEMM_F32 || type == LOWGEMM_F16 || type == LOWGEMM_BF16) return LOWGEMM_OK;
    if (!is_cache || !is_quantized(type))
        return FAIL(LOWGEMM_INVALID, "%s: expected the type F32, F16%s, got %d", name,
                    is_cache ? ", BF16, Q8_0 or Q4_0" : " or BF16", (int)type);
    if (tensor->shape[COLUMNS] % KV_BLOCK)
        return FAIL(LOWGEMM_INVALID, "%s: expected whole blocks of %d columns, got %zu", name,
                    KV_BLOCK, tensor->shape[COLUMNS]);
    return LOWGEMM_OK;
}

static lowgemm_status resolve_tensor(const char *name, lowgemm_tensor *tensor, bool is_cache) {
    TRY(check_type(name, tensor, is_cache));
    for (int axis = BATCHES; axis <= COLUMNS; axis++)
        if (tensor->shape[axis] > smaller(MOST_ROWS, PTRDIFF_MAX / 16))
            return FAIL(LOWGEMM_INVALID, "%s: too many %s, %zu", name, AXES[axis],
                        tensor->shape[axis]);
    size_t dense = row_bytes(tensor);
    for (int axis = ROWS; axis >= BATCHES; axis--) {
        const size_t count = tensor->shape[axis];
        size_t *stride = &tensor->byte_strides[axis];
        *stride = count <= 1 ? 0 : *stride ? *stride : dense;
        if (count <= 1) continue;
        if (*stride > PTRDIFF_MAX / 4 / count)
            return FAIL(LOWGEMM_INVALID, "%s: %zu %s of %zu bytes overflow the address space", name,
                        count, AXES[axis], *stride);
        /* This also catches strides that count elements. */
        if (*stride < row_bytes(tensor))
            return FAIL(LOWGEMM_INVALID,
                        "%s: expected 0 or at least a row's %zu bytes between %s, got %zu", name,
                        row_bytes(tensor), AXES[axis], *stride);
        dense = *stride * count;
    }
    return LOWGEMM_OK;
}

static lowgemm_status check_axis(const char *name, const lowgemm_tensor *tensor, int axis,
                                 size_t expected, bool may_be_shared) {
    const size_t count = tensor->shape[axis];
    if (count == expected || (may_be_shared && count == 1)) return LOWGEMM_OK;
    return FAIL(LOWGEMM_INVALID, "%s: expected %s%zu %s, got %zu", name,
                may_be_shared && expected != 1 ? "1 or " : "", expected, AXES[axis], count);
}

static lowgemm_status check_head_size(const char *name, size_t size) {
    if (size >= 1 && size <= MOST_HEAD_SIZE) return LOWGEMM_OK;
    return FAIL(size ? LOWGEMM_UNSUPPORTED : LOWGEMM_INVALID,
                "%s: expected a head size of 1 to %d, got %zu", name, MOST_HEAD_SIZE, size);
}

static lowgemm_status check_shapes(Problem *p) {
    lowgemm_attention *a = &p->given;
    TRY(resolve_tensor("q", &a->q, false));
    TRY(resolve_tensor("k", &a->k, true));
    TRY(resolve_tensor("v", &a->v, true));
    const size_t heads = a->q.shape[HEADS];
    p->batches = a->q.shape[BATCHES];
    p->queries = a->q.shape[ROWS];
    p->d = a->q.shape[COLUMNS];
    p->kv_heads = a->k.shape[HEADS];
    p->keys = a->listed_keys ? a->listed_keys : a->k.shape[ROWS];
    p->dv = a->v.shape[COLUMNS];
    TRY(check_head_size("q", p->d));
    TRY(check_head_size("v", p->dv));
    TRY(check_axis("k", &a->k, BATCHES, p->batches, true));
    TRY(check_axis("k", &a->k, COLUMNS, p->d, false));
    TRY(check_axis("v", &a->v, BATCHES, p->batches, true));
    TRY(check_axis("v", &a->v, HEADS, p->kv_heads, false));
    TRY(check_axis("v", &a->v, ROWS, a->k.shape[ROWS], false));
    if (p->kv_heads ? heads % p->kv_heads : heads)
        return FAIL(LOWGEMM_INVALID, "k: expected a number of heads that divides q's %zu, got %zu",
                    heads, p->kv_heads);
    if ((double)p->batches * (double)heads * (double)p->queries > (double)MOST_ROWS)
        return FAIL(LOWGEMM_INVALID, "q: expected at most %zu rows in all", MOST_ROWS);
    if ((uint64_t)p->batches * smaller(a->listed_keys, MOST_ROWS) > MOST_ROWS / 4)
        return FAIL(LOWGEMM_INVALID, "listed_keys: expected at most %zu in all", MOST_ROWS / 4);
    p->group = p->kv_heads ? heads / p->kv_heads : 0;
    p->rows = p->group * p->queries;

    p->out = (lowgemm_tensor){
        .data = a->out, .shape = {p->batches, heads, p->queries, p->dv}, .type = a->out_type};
    memcpy(p->out.byte_strides, a->out_byte_strides, sizeof a->out_byte_strides);
    return resolve_tensor("out", &p->out, false);
}

static lowgemm_status check_mask(Problem *p) {
    lowgemm_tensor *mask = &p->given.mask;
    const size_t *shape = mask->shape;
    p->has_mask = mask->data || shape[BATCHES] || shape[HEADS] || shape[ROWS] || shape[COLUMNS];
    if (!p->has_mask)
        return p->given.slopes ? FAIL(LOWGEMM_INVALID, "slopes: expected a mask for them to scale")
                               : LOWGEMM_OK;
    TRY(resolve_tensor("mask", mask, false));
    TRY(check_axis("mask", mask, BATCHES, p->batches, true));
    TRY(check_axis("mask", mask, HEADS, p->given.q.shape[HEADS], true));
    TRY(check_axis("mask", mask, ROWS, p->queries, true));
    return check_axis("mask", mask, COLUMNS, p->keys, false);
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

/* Rows are apart if each axis steps over all those with shorter strides. */
static lowgemm_status check_rows_apart(const lowgemm_tensor *out) {
    const size_t *strides = out->byte_strides;
    for (int axis = BATCHES; axis <= ROWS && !is_empty(out); axis++) {
        size_t within = row_bytes(out);
        for (int other = BATCHES; other <= ROWS; other++)
            if (other != axis && strides[other] <= strides[axis])
                within += (out->shape[other] - 1) * strides[other];
        if (out->shape[axis] > 1 && strides[axis] < within)
            return FAIL(LOWGEMM_INVALID, "out: expected at least %zu bytes between %s, got %zu",
                        within, AXES[axis], strides[axis]);
    }
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_make_problem(const lowgemm_attention *attention, Problem *problem) {
    const Tier *tier;
    TRY(READ_STRUCT("attention", attention, &problem->given));
    TRY(check_shapes(problem));
    TRY(check_rows_apart(&problem->out));
    TRY(check_mask(problem));
    TRY(check_factors(&problem->given));
    TRY(lowgemm_current_tier(&tier));
    problem->kernel = tier->kernels->attention;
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

typedef struct {
    const char *name;
    const void *start;
    size_t bytes;
} Buffer;

static bool overlap(const Buffer *a, const Buffer *b) {
    const uintptr_t from_a = (uintptr_t)a->start, from_b = (uintptr_t)b->start;
    return a->bytes && b->bytes && from_a < from_b + b->bytes && from_b < from_a + a->bytes;
}

lowgemm_status lowgemm_check_memory(const Call *call, size_t part, size_t parts) {
    const Problem *p = (const Problem *)call;
    const lowgemm_attention *a = &p->given;
    const size_t per_head = a->q.shape[HEADS] * sizeof(float);
    enum { WRITTEN = 2 };
    const Buffer buffers[] = {{"out", a->out, extent_of(&p->out)},
                              {"scratch", call->scratch, call->scratch_bytes},
                              {"q", a->q.data, extent_of(&a->q)},
                              {"k", a->k.data, extent_of(&a->k)},
                              {"v", a->v.data, extent_of(&a->v)},
                              {"mask", a->mask.data, extent_of(&a->mask)},
                              {"slopes", a->slopes, a->slopes ? per_head : 0},
                              {"sinks", a->sinks, a->sinks ? per_head : 0},
                              {"cells", a->cells, p->batches * a->listed_keys * sizeof *a->cells}};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) {
        if (buffers[i].bytes) TRY(check_pointer(buffers[i].name, buffers[i].start));
        for (size_t written = 0; written < smaller(i, WRITTEN); written++)
            if (overlap(&buffers[written], &buffers[i]))
                return FAIL(LOWGEMM_INVALID, "%s: overlaps %s", buffers[written].name,
                            buffers[i].name);
    }
    return check_cells(p, part, parts);
}
