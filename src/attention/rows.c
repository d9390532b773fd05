#include "attention/rows.h"

#include "kernels/scalar/scalar.h"

#include <float.h>

INLINE void scale_floats(lowgemm_type type, const void *from, size_t count, float factor,
                         float *restrict to) {
    for (size_t i = 0; i < count; i++) to[i] = load_number(from, i, type) * factor;
}

void lowgemm_scale_query(const Problem *p, Row row, float *scaled) {
    const lowgemm_attention *a = &p->given;
    const void *query = row_of(&a->q, row.batch, row.head, row.query);
    const float factor = a->softcap != 0 ? a->scale / a->softcap : a->scale;
    if (a->q.type == LOWGEMM_F32)
        scale_floats(LOWGEMM_F32, query, p->d, factor, scaled);
    else
        scale_floats(a->q.type, query, p->d, factor, scaled);
    for (size_t i = p->d; i % HEAD_STEP; i++) scaled[i] = 0;
}

void lowgemm_clear_partial(const Problem *p, Partial *partial) {
    memset(partial, 0, partial_bytes(p));
    partial->max = -FLT_MAX;
}

/* Brings two divisors under the larger max, and gives the factor for each side's sums. */
static void merge_divisors(Partial *total, float max, float divisor, float *rescale,
                           float *weight) {
    const bool rises = max > total->max;
    const float lower = exponential(false, rises ? total->max - max : max - total->max);
    *rescale = rises ? lower : 1;
    *weight = rises ? 1 : lower;
    if (rises) total->max = max;
    total->divisor = total->divisor * *rescale + divisor * *weight;
}

void lowgemm_merge_partial(const Problem *p, Partial *total, float max, float divisor,
                           const float *restrict sums) {
    float rescale, weight;
    merge_divisors(total, max, divisor, &rescale, &weight);
    for (size_t i = 0, count = p->dv; i < count; i++)
        total->sums[i] = total->sums[i] * rescale + sums[i] * weight;
}

void lowgemm_write_row(const Problem *p, Row row, Partial *total) {
    float rescale = 1, weight;
    if (p->given.sinks && total->divisor != 0)
        merge_divisors(total, p->given.sinks[row.head], 1, &rescale, &weight);
    const float factor = total->divisor != 0 ? rescale / total->divisor : 0;
    float *sums = total->sums;
    /* A zero's sign may depend on hidden cells, and a NaN's bits on the tier, so both go. */
    for (size_t i = 0, count = p->dv; i < count; i++) {
        const float value = sums[i] * factor + 0.0f;
        sums[i] = value == value ? value : NAN;
    }
    void *out = (void *)row_of(&p->out, row.batch, row.head, row.query);
    if (p->out.type == LOWGEMM_F32)
        memcpy(out, sums, p->dv * sizeof *sums);
    else
        for (size_t i = 0; i < p->dv; i++) store_number(out, i, p->out.type, sums[i]);
}
