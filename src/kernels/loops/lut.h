/* The lookup kernel for 2-bit weights.
 *
 * code - 1.5 is (s0 + 2 * s1) / 2, where s0 and s1 are the code's bits read as -1 or +1. The low
 * bits of a packed byte's four codes index a table of signed sums of their four activations, and so
 * do the high bits. Two vectors of columns, A and B, share one vector of indexes:
 *
 *     | A0 low, A0 high | B0 low, B0 high | A1 low, A1 high | ...
 *
 * One shuffle looks them all up, and add_planes() adds low + 2 * high to each int16. */
#ifndef LOWGEMM_LUT_H
#define LOWGEMM_LUT_H

#include "kernels/loops/passes.h"

enum { LUT_PAIRS = LUT_VECTORS / 2 };

/* The widest tile needs a line of the next span's tables each step: too many to fetch at once. */
enum { SPREADS_PREFETCHES = LANES == 16 };

_Static_assert(3 * 127 * 64 / 4 <= INT16_MAX, "a block of 64 must fit in int16");

/* Bits 0, 4, 2 and 6 of each byte, as one nibble. */
INLINE vint gather_even_bits(vint bytes) {
    vint bits = bytes & 0x55555555;
    return (bits | bits >> 3) & 0x0f0f0f0f;
}

/* The indexes into four tables, from one line of A and one of B. */
INLINE void derive_indexes(vint a, vint b, vint *indexes) {
    static const uint8_t BY_BYTE[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    a = shuffle_bytes(a, load_table(BY_BYTE));
    b = shuffle_bytes(b, load_table(BY_BYTE));
    UNROLLED(half, 2) {
        vint both = zip_bytes(a, b, half), low = gather_even_bits(both),
             high = gather_even_bits(both >> 1);
        UNROLLED(i, 2) indexes[2 * half + i] = zip_bytes(low, high, i);
    }
}

typedef struct {
    vint indexes[SPAN / 4][LUT_PAIRS];
    vfloat scales[SPAN / 32][LUT_VECTORS];
    vfloat offsets[SPAN / 32][LUT_VECTORS]; /* 1.5 - zero point */
} LutSlab;

static void unpack_lut_slab(const Pass *pass, LutSlab *slab) {
    const Class *c = &CLASSES[CLASS_bits2_block32]; /* longer blocks store their numbers alike */
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    unpack_scales(c, &info, pass->weights, LUT_VECTORS, (vfloat *)slab->scales);
    unpack_offsets(c, &info, pass->weights, LUT_VECTORS, (vfloat *)slab->offsets);
    for (size_t b = 0; b < info.shape.blocks; b++)
        UNROLLED(v, LUT_VECTORS) slab->offsets[b][v] = 1.5f - slab->offsets[b][v];
    for (size_t p = 0; p < LUT_PAIRS; p++) {
        const Packed a = pass->weights[2 * p], b = pass->weights[2 * p + 1];
        for (size_t line = 0; line < info.shape.k / 16; line++) {
            size_t at = info.shape.codes_at + line * LINE;
            vint indexes[4];
            derive_indexes(load_int(a.span + 4 * a.column + at),
                           load_int(b.span + 4 * b.column + at), indexes);
            vint *to = (vint *)(slab->indexes + 4 * line) + p;
            UNROLLED(i, 4) to[i * LUT_PAIRS] = indexes[i];
        }
    }
}

INLINE void add_lut_block(int rows, int block, const LutSlab *slab, const LutSpan *x, size_t b,
                          size_t weight_block, const uint8_t *ahead, FloatTile totals) {
    const size_t chunk = b * (size_t)(block / 32);
    vint sums[MAX_TILE_ROWS][LUT_PAIRS];
    UNROLLED(r, rows)
        UNROLLED(p, LUT_PAIRS) sums[r][p] = splat_int(0);
    UNROLLED(i, block / 4) {
        if (SPREADS_PREFETCHES && rows == LUT_ROWS) PREFETCH_TO_L2(ahead + i * LINE);
        vint indexes[LUT_PAIRS];
        UNROLLED(p, LUT_PAIRS) {
            indexes[p] = (slab->indexes + 8 * chunk)[i][p];
            KEEP(indexes[p]);
        }
        UNROLLED(r, rows) {
            vint entries = load_table((x[r].tables + 8 * chunk)[i]);
            UNROLLED(p, LUT_PAIRS)
                sums[r][p] = add_planes(sums[r][p], shuffle_bytes(entries, indexes[p]));
        }
    }
    UNROLLED(r, rows)
        UNROLLED(v, LUT_VECTORS) {
            BlockTotals a = x[r].blocks[b];
            vfloat dot = to_float(word_of_lanes(sums[r][v / 2], v % 2)) * a.scale;
            vfloat centred = multiply_add(slab->offsets[weight_block][v], splat(a.sum), dot);
            totals[r][v] = multiply_add(centred, slab->scales[weight_block][v], totals[r][v]);
        }
}

/* Runs whole tiles from row `row` on, and returns the first row that is left. */
INLINE size_t run_lut_tiles(int rows, int block, Pass *pass, const LutSlab *slab, size_t row) {
    const Shape shape = {rows, LUT_VECTORS};
    const size_t span_k = shape_of_span(pass->layout, pass->span)->k, stride = pass->totals_stride;
    const int block_shift = __builtin_ctz((unsigned)(pass->layout->encoding.block / block));
    for (; row + (size_t)rows <= pass->rows; row += (size_t)rows) {
        FloatTile totals;
        load_totals(shape, pass->vectors, pass->totals + row * stride, stride, totals);
        for (size_t b = 0; b < span_k / (size_t)block; b++) {
            look_ahead(&pass->ahead, LUT_VECTORS, block / 32 * 3);
            const uint8_t *ahead = pass->next_rows;
            if (SPREADS_PREFETCHES)
                pass->next_rows += (size_t)(rows * block / 32) * pass->share_of_row;
            else
                fetch_next_rows(pass, rows * block / 32);
            add_lut_block(rows, block, slab, (const LutSpan *)pass->prepared + row, b,
                          b >> block_shift, ahead, totals);
        }
        store_totals(shape, pass->vectors, pass->totals + row * stride, stride, totals);
    }
    return row;
}

static void lut_pass(Pass *pass) {
    LutSlab slab;
    unpack_lut_slab(pass, &slab);
    if (lut_block_of(pass->layout) == 32)
        run_lut_tiles(1, 32, pass, &slab, run_lut_tiles(LUT_ROWS, 32, pass, &slab, 0));
    else
        run_lut_tiles(1, 64, pass, &slab, run_lut_tiles(LUT_ROWS, 64, pass, &slab, 0));
}

/* Tables are large, so the next span's are fetched a chunk's worth at a time. */
static void lut_kernel(const Task *task) {
    const size_t row_bytes = outgrows_l2(task, sizeof(LutSpan)) ? sizeof(LutSpan) : 0;
    run_passes(task, LUT_VECTORS, row_bytes / (SPAN / 32), lut_pass);
}

#define LUT_KERNEL(needs)                                                                          \
    {                                                                                              \
        .name = "lut", .compute = LOWGEMM_COMPUTE_LUT, .features = needs, .tile_rows = LUT_ROWS,   \
        .tile_columns = LUT_VECTORS * LANES, .task_columns = 64, .run = lut_kernel                 \
    }

#endif
