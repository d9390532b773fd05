/* The one epilogue of every mode: totals become outputs while they are still in cache. */
#ifndef LOWGEMM_EPILOGUE_H
#define LOWGEMM_EPILOGUE_H

#include "primitives.h"

/* One vector of outputs. `c` counts from the first column; the pointers are this vector's own. */
INLINE void store_outputs(const Epilogue *e, const lowgemm_output *y, size_t r, size_t c,
                          const float *sums, const float *bias, void *to) {
    const float *totals = e->totals + r * e->terms * e->totals_stride + c;
    vfloat v = load_float(totals);
    if (e->terms == 2) v += load_float(totals + e->totals_stride);
    if (e->ranges) v = (v - e->ranges[r].zero_point * load_float(sums)) * e->ranges[r].scale;
    if (e->scale) v *= *e->scale;
    if (y->bias) v += load_float(bias);
    if (y->clamp) {
        vsigned finite = (vsigned)((vint)v & MAGNITUDE_BITS) < INFINITY_BITS;
        v = choose_float(finite & (v < y->min), splat(y->min), v);
        v = choose_float(finite & (v > y->max), splat(y->max), v);
    }
    if (e->mix) v = v * e->mix[e->first_row + r] + load_float(to);
    if (y->type == LOWGEMM_F32)
        store_float(to, v);
    else if (y->type == LOWGEMM_F16)
        store_f16(to, v);
    else
        store_u16(to, bf16_of(v));
}

/* Rows of outputs are short runs far apart, which the hardware does not foresee. */
enum { ROWS_AHEAD = 8 };
INLINE void prefetch_outputs(const Epilogue *e, const lowgemm_output *y, size_t r) {
    const size_t size = size_of_type(y->type);
    const uint8_t *row = (const uint8_t *)output_row(y, e->first_row + r) + e->first_column * size;
    const size_t bytes = smaller(e->columns * size, (size_t)16 * LINE);
    for (size_t at = 0; at < bytes; at += LINE) __builtin_prefetch(row + at, 1);
}

/* Most outputs are floats that need no more than a bias and their row's range. */
INLINE void store_plain_outputs(bool ranged, const Epilogue *e) {
    const lowgemm_output *y = e->y;
    const float *bias = y->bias ? y->bias + e->first_column : NULL, *sums = e->column_sums;
    for (size_t r = 0, columns = e->columns; r < e->rows; r++) {
        const float *totals = e->totals + r * e->totals_stride;
        float *row = (float *)output_row(y, e->first_row + r) + e->first_column;
        const RowRange range = ranged ? e->ranges[r] : (RowRange){0};
        if (r + ROWS_AHEAD < e->rows) prefetch_outputs(e, y, r + ROWS_AHEAD);
        for (size_t c = 0; c < columns; c += LANES) {
            vfloat v = load_float(totals + c);
            if (ranged) v = (v - range.zero_point * load_float(sums + c)) * range.scale;
            store_float(row + c, bias ? v + load_float(bias + c) : v);
        }
    }
}

static bool is_plain_output(const Epilogue *e) {
    return e->terms == 1 && !e->scale && !e->mix && !e->y->clamp && e->y->type == LOWGEMM_F32 &&
           e->columns % LANES == 0;
}

static void run_epilogue(const Epilogue *epilogue) {
    if (is_plain_output(epilogue)) {
        if (epilogue->ranges)
            store_plain_outputs(true, epilogue);
        else
            store_plain_outputs(false, epilogue);
        return;
    }
    /* Copies, which the stores below cannot alias. */
    const Epilogue e = *epilogue;
    const lowgemm_output y = *e.y;
    const size_t size = size_of_type(y.type), rest = e.columns % LANES, whole = e.columns - rest;
    const float *bias = y.bias ? y.bias + e.first_column : e.totals;
    const float *sums = e.ranges ? e.column_sums : e.totals;
    /* The last few columns go through buffers, so that nothing beyond them is touched. */
    float last_sums[LANES] = {0}, last_bias[LANES] = {0}, last[LANES] = {0};
    if (e.ranges && rest) memcpy(last_sums, sums + whole, rest * sizeof *sums);
    if (y.bias && rest) memcpy(last_bias, bias + whole, rest * sizeof *bias);
    for (size_t r = 0; r < e.rows; r++) {
        uint8_t *row = (uint8_t *)output_row(&y, e.first_row + r) + e.first_column * size;
        if (r + ROWS_AHEAD < e.rows) prefetch_outputs(&e, &y, r + ROWS_AHEAD);
        for (size_t c = 0; c < whole; c += LANES)
            store_outputs(&e, &y, r, c, sums + c, bias + c, row + c * size);
        if (!rest) continue;
        if (e.mix) memcpy(last, row + whole * size, rest * size);
        store_outputs(&e, &y, r, whole, last_sums, last_bias, last);
        memcpy(row + whole * size, last, rest * size);
    }
}

#endif
