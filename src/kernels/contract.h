/* What a tier provides: functions that pack codes and prepare a row, kernels, the epilogue, and
 * float weights, activations, attention and recurrences, whose contracts have their own headers.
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
#include "kernels/attention_int16.h"
#include "kernels/floats.h"
#include "kernels/gating.h"
#include "kernels/recurrence.h"
#include "platform/cpu.h"

/* Without sub-scales, a block's dot and its zero point's share are exact in a float. */
_Static_assert(255 * 128 * SPAN < 1 << 24, "a block's dot must be exact in fp32");
_Static_assert(128 * 128 * SPAN < 1 << 24, "a block's side sum must be exact in fp32");
_Static_assert(255LL * 128 * 128 * SPAN <= INT32_MAX, "a sub-scaled dot must fit in int32");

/* Rewrites a prepared span, with blocks of `block` k, into the form that one kernel wants. */
typedef void Arrange(void *prepared, size_t block);

/* One input row to prepare. */
typedef struct {
    const Layout *layout;
    const uint32_t *order; /* the input index of each packed k, or NULL */
    const void *x;
    lowgemm_type type;
    lowgemm_compute compute;
    Arrange *arrange;  /* or NULL */
    uint8_t *prepared; /* the row's first span */
    size_t span_stride;
    RowRange *range; /* written in int8_row, unless the row is already quantized */
} RowJob;

/* A multiple of every microkernel's height, and of int16's two terms. */
enum { ROW_STEP = 12 };

/* What turns a task's totals into outputs, in this order. */
typedef struct {
    const float *totals;
    size_t totals_stride, terms; /* with two terms, two rows of totals add up to one output row */
    const RowRange *ranges;      /* int8_row: (total - zero_point * column_sum) * scale */
    const float *column_sums;    /* like the totals, from the first column on */
    const float *scale;          /* optional; one factor */
    const lowgemm_output *y;     /* bias, clamp and type; its stride is resolved */
    const float *mix;            /* optional; for each row of y, which is F32: y += mix * output */
    size_t first_row, rows, first_column, columns;
} Epilogue;

static inline void *output_row(const lowgemm_output *y, size_t row) {
    if (y->row_list) return y->row_list[row];
    return (uint8_t *)y->data + row * y->stride * size_of_type(y->type);
}

/* A rectangle of totals to compute, over all of K. The integer kernels have no tiles for leftover
 * rows: they read on to the end of a whole tile, and a microkernel writes those rows' totals too.
 * fp32 may do so for one row. */
typedef struct {
    const Layout *layout;
    const uint8_t *packed; /* the first strip */
    size_t strips;
    size_t columns;          /* of those, that float weights have; the other totals hold anything */
    const uint8_t *prepared; /* the first row's first span; aligned to LINE */
    size_t span_stride, rows;
    float *totals;            /* [rows][strips * STRIP], overwritten */
    const Epilogue *epilogue; /* that will follow, for prefetching */
} Task;

/* Weights of different classes share prepared rows, so a kernel serves every class in its mode. */
struct Kernel {
    const char *name;
    lowgemm_compute compute; /* INT8 also stands for INT8_ROW and INT16 */
    unsigned features;       /* a mask of those in cpu.h */
    size_t most_rows;        /* it is for batches up to this many prepared rows; 0 for any */
    size_t tile_rows, tile_columns;
    size_t task_columns; /* 0 for as many as there is room for */
    Arrange *arrange;    /* or NULL */
    void (*run)(const Task *task);
};

typedef struct {
    bool fused;
    void (*write_codes)(const Decoded columns[STRIP], int bits, size_t chunks, uint8_t *lines);
    void (*prepare)(const RowJob *job);
    void (*run_epilogue)(const Epilogue *epilogue);
    FloatKernel *floats;
    Activate *activate;
    const Attention *attention, *int16_attention;
    const Recurrence *recurrence;
    const Kernel *list; /* in order of preference, up to one without a name */
} Kernels;

extern const Kernels lowgemm_kernels_scalar, lowgemm_kernels_scalar_fused;

#endif
