/* The recurrent kernels, as kernels/recurrence.h states them.
 *
 *            a column in each lane
 *          +--------+--------+
 *   s[0]   |        |        |   The strip stays in L1. A token is one pass down it, which
 *   s[1]   |        |        |   updates each row, and adds it to this token's output and to the
 *   ...    +--------+--------+   next one's recall: four operations for a load and a store.
 */
#ifndef LOWGEMM_LOOPS_RECURRENCE_H
#define LOWGEMM_LOOPS_RECURRENCE_H

#include "kernels/loops/transpose.h"

enum { STATE_VECTORS = LANES == 4 && REGISTERS == 32 ? 4 : 2, STATE_STRIP = STATE_VECTORS * LANES };
_Static_assert(WIDEST_STRIP % STATE_STRIP == 0, "a task has whole strips");

typedef vfloat Row[STATE_VECTORS];

typedef struct {
    bool recalls, decays_each_row, flushes;
} Variant;

INLINE vfloat flush(vfloat x) {
    return (vfloat)((vint)x & ~(vint)(magnitude_of(x) < FLUSH_BELOW));
}

INLINE void fetch(uintptr_t address) {
    PREFETCH_TO_L2((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void recall_first(const Passage *p, Row recall) {
    Row sums[2] = {{{0}}};
    for (size_t i = 0; i < p->d; i += 2)
        UNROLLED(odd, 2)
            UNROLLED(v, STATE_VECTORS) {
                const vfloat s = load_float(p->state + (i + (size_t)odd) * STATE_STRIP + v * LANES);
                sums[odd][v] = multiply_add(s, splat(p->probes[i + (size_t)odd]), sums[odd][v]);
            }
    UNROLLED(v, STATE_VECTORS) recall[v] = sums[0][v] + sums[1][v];
}

/* Replaces the update with the next token's recall. */
INLINE void pass_down(const Passage *p, size_t t, Variant variant, Row update) {
    const size_t d = p->d;
    const float *k = p->keys + t * d, *q = p->queries + t * d;
    uintptr_t ahead[2];
    UNROLLED(j, 2) ahead[j] = p->ahead[j].start + t * p->ahead[j].stride;
    const float *probe = variant.recalls ? p->probes + smaller(t + 1, p->tokens - 1) * d : NULL;
    const float *decays = p->decays + (variant.decays_each_row ? t * d : t);
    vfloat decay = splat(*decays);
    Row outs[2] = {{{0}}}, recalls[2] = {{{0}}};
    float *row = p->state;
    ROLLED_FOR(size_t pair = 0; pair < d; pair += 2)
        UNROLLED(odd, 2) {
            const size_t i = pair + (size_t)odd;
            if (variant.decays_each_row) decay = splat(decays[i]);
            fetch(ahead[odd]);
            ahead[odd] += 2 * p->ahead[odd].step;
            Row s;
            UNROLLED(v, STATE_VECTORS) {
                s[v] = multiply_add(splat(k[i]), update[v], decay * load_float(row + v * LANES));
                if (variant.flushes) s[v] = flush(s[v]);
            }
            UNROLLED(v, STATE_VECTORS) outs[odd][v] = multiply_add(s[v], splat(q[i]), outs[odd][v]);
            if (variant.recalls)
                UNROLLED(v, STATE_VECTORS)
                    recalls[odd][v] = multiply_add(s[v], splat(probe[i]), recalls[odd][v]);
            UNROLLED(v, STATE_VECTORS) store_float(row + v * LANES, s[v]);
            row += STATE_STRIP;
        }
    UNROLLED(v, STATE_VECTORS) {
        store_float(p->values + t * p->values_stride + v * LANES,
                    (outs[0][v] + outs[1][v]) * p->scale);
        update[v] = recalls[0][v] + recalls[1][v];
    }
}

INLINE void pass_down_either(const Passage *p, size_t t, bool flushes, Row update) {
    if (p->decays_each_row && p->probes)
        pass_down(p, t, (Variant){true, true, flushes}, update);
    else if (p->decays_each_row)
        pass_down(p, t, (Variant){false, true, flushes}, update);
    else if (p->probes)
        pass_down(p, t, (Variant){true, false, flushes}, update);
    else
        pass_down(p, t, (Variant){false, false, flushes}, update);
}

static void advance_strip(const Passage *passage) {
    const Passage own = *passage, *p = &own; /* which the stores cannot alias */
    Row row = {{0}};
    if (p->probes) recall_first(p, row);
    for (size_t t = 0; t < p->tokens; t++) {
        vsigned is_small = {0};
        UNROLLED(v, STATE_VECTORS) {
            const vfloat value = load_float(p->values + t * p->values_stride + v * LANES);
            row[v] = flush(p->betas[t] * (value - row[v]));
            is_small |= magnitude_of(row[v]) * p->least_keys[t] < SURE_UPDATE;
        }
        if (is_any_set(is_small))
            pass_down_either(p, t, true, row);
        else
            pass_down_either(p, t, false, row);
    }
}

static void transpose(const float *from, size_t from_stride, float *to, size_t to_stride,
                      size_t rows, size_t columns) {
    const size_t whole_rows = rows / LANES * LANES, whole_columns = columns / 4 * 4;
    size_t offsets[LANES];
    UNROLLED(i, LANES) offsets[i] = (size_t)i * from_stride * sizeof *from;
    for (size_t row = 0; row < whole_rows; row += LANES)
        for (size_t column = 0; column < whole_columns; column += 4) {
            vint four[4];
            transpose_lanes((const uint8_t *)(from + row * from_stride + column), offsets, four);
            UNROLLED(i, 4) store_int(to + (column + (size_t)i) * to_stride + row, four[i]);
        }
    for (size_t row = whole_columns < columns ? 0 : whole_rows; row < rows; row++)
        for (size_t column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            to[column * to_stride + row] = from[row * from_stride + column];
}

INLINE void convolve_taps(const float *const *inputs, const float *weights, size_t taps,
                          size_t count, float *sums, const uintptr_t ahead[2]) {
    const float *rows[MOST_TAPS];
    for (size_t i = 0; i < taps; i++) rows[i] = inputs[i];
    for (size_t c = 0; c < count; c += LANES) {
        UNROLLED(j, 2) fetch(ahead[j] + c * sizeof(float));
        vfloat sum = load_float(weights + c) * load_float(rows[0] + c);
        for (size_t i = 1; i < taps; i++)
            sum = multiply_add(load_float(weights + i * count + c), load_float(rows[i] + c), sum);
        store_float(sums + c, sum + load_float(weights + taps * count + c));
    }
}

static void convolve(const float *const *inputs, const float *weights, size_t taps, size_t count,
                     float *sums, const uintptr_t ahead[2]) {
    if (taps == 4) /* the usual count, unrolled */
        convolve_taps(inputs, weights, 4, count, sums, ahead);
    else
        convolve_taps(inputs, weights, larger(taps, 1), count, sums, ahead);
}

#endif
