/* What a tier provides: functions that pack codes and prepare a row, kernels, and the epilogue.
 *
 * Every output is one float `total` that starts at 0 and takes the activation blocks in k order.
 * With a = the block's activation scale, sum = the sum of its activation codes, and
 * dot = the exact integer sum of value * code (times the sub-scale, where there is one):
 *
 *   ZERO_POINT      total = fma(fma(-offset, sum, dot), a * scale, total)
 *   MINIMUM         total = fma(offset, a * sum, fma(dot, a * scale, total))
 *   SUB_ZERO_POINT  total = fma(dot - offset * side, a * scale, total)     in integers
 *   SUB_MINIMUM     total = fma(-side, a * offset, fma(dot, a * scale, total))
 *   lut             total = fma(fma(1.5 - offset, sum, dot * a), scale, total)
 *   fp32            total = fma(x, weight, total)                          for each k
 *
 * `side` is the exact sum over sub-blocks of their sum times the sub-scale or the sub-minimum.
 * Tiers without a fused multiply-add round the product first. Nothing else may differ, and that is
 * why the bits depend on neither the tile, the thread nor the tier. */
#ifndef LOWGEMM_CONTRACT_H
#define LOWGEMM_CONTRACT_H

#include "inspect.h"
#include "kernels/activations.h"

/* Without sub-scales, a block's dot and its zero point's share are exact in a float. */
_Static_assert(255 * 128 * SPAN < 1 << 24, "a block's dot must be exact in fp32");
_Static_assert(128 * 128 * SPAN < 1 << 24, "a block's side sum must be exact in fp32");
_Static_assert(255LL * 128 * 128 * SPAN <= INT32_MAX, "a sub-scaled dot must fit in int32");

/* One input row to prepare. */
typedef struct {
    const Layout *layout;
    const uint32_t *order; /* the input index of each packed k, or NULL */
    const void *x;
    lowgemm_type type;
    lowgemm_compute compute;
    uint8_t *prepared; /* the row's first span */
    size_t span_stride;
    RowRange *range; /* written in int8_row, unless the row is already quantized */
} RowJob;

/* A rectangle of totals to compute, over all of K. */
typedef struct {
    const Layout *layout;
    const uint8_t *packed; /* the first strip */
    size_t strips;
    const uint8_t *prepared; /* the first row's first span; aligned to LINE */
    size_t span_stride, rows;
    float *totals; /* [rows][strips * STRIP], overwritten */
} Task;

/* What turns a task's totals into outputs, in this order. */
typedef struct {
    const float *totals;
    size_t totals_stride, terms; /* with two terms, two rows of totals add up to one output row */
    const RowRange *ranges;      /* int8_row: (total - zero_point * column_sum) * scale */
    const float *column_sums;
    const lowgemm_output *y; /* bias, clamp and type; its stride is resolved */
    size_t first_row, rows, first_column, columns;
} Epilogue;

static inline void *output_row(const lowgemm_output *y, size_t row) {
    if (y->row_list) return y->row_list[row];
    return (uint8_t *)y->data + row * y->stride * size_of_type(y->type);
}

typedef struct {
    void (*run)(const Task *task); /* NULL: the tier below serves */
    size_t stream_rows;            /* up to here, weights go from memory straight to registers */
    size_t stream_columns, panel_columns; /* tasks should be a multiple of these wide */
} Kernel;

typedef struct {
    bool fused;
    void (*write_codes)(const Span columns[STRIP], int bits, size_t chunks, uint8_t *lines);
    void (*prepare)(const RowJob *job);
    void (*finish)(const Epilogue *epilogue);
    Kernel int8[CLASS_COUNT]; /* also int8_row and int16 */
    Kernel lut, fp32;
} Kernels;

extern const Kernels lowgemm_kernels_scalar, lowgemm_kernels_scalar_fused;

#endif
