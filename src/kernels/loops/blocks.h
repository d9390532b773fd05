/* From a block's integer sums to the float totals, for the microkernels and gemv alike. */
#ifndef LOWGEMM_BLOCKS_H
#define LOWGEMM_BLOCKS_H

#include "primitives.h"

INLINE void clear_tile(Shape shape, IntTile tile) {
    TILE(r, v, shape) tile[r][v] = splat_int(0);
}

INLINE size_t sub_block_of_run(Kind kind, size_t step, int run) {
    return kind.sub_block == 16 ? 2 * step + (size_t)(run * kind.run / 16) : step;
}

INLINE void start_runs(Kind kind, Shape shape, const Int8Span *x, size_t sub, IntTile sums) {
    TILE(r, v, shape) sums[r][v] = splat_int(kind.correction == CENTRED ? x[r].run_starts[sub] : 0);
}

/* Adds two sub-blocks' activation sums, times their sub-scales or sub-minimums. */
INLINE void add_side_pair(Kind kind, Shape shape, const vint *pairs, const Int8Span *x, size_t pair,
                          IntTile sides) {
    TILE(r, v, shape)
        sides[r][v] = add_pair_products(sides[r][v], pairs[v],
                                        sub_block_sums(&x[r], kind.sub_block) + 2 * pair);
}

/* The contract's formulas. */
INLINE vfloat add_block_to(vfloat total, Correction correction, vint dot, vint side, vfloat scale,
                           vfloat offset, BlockTotals x) {
    const vfloat a = splat(x.scale), sum = splat(x.sum);
    if (correction == LESS_SUB_ZERO_POINT) dot -= round_to_int(offset * to_float(side));
    vfloat centred = to_float(dot);
    if (correction == LESS_BIASED_ZERO_POINT) centred = multiply_add(splat(128), sum, centred);
    if (correction == LESS_ZERO_POINT || correction == LESS_BIASED_ZERO_POINT)
        centred = multiply_subtract(offset, sum, centred);
    total = multiply_add(centred, a * scale, total);
    if (correction == PLUS_MINIMUM) return multiply_add(offset, a * sum, total);
    if (correction == LESS_SUB_MINIMUM) return multiply_subtract(to_float(side), a * offset, total);
    return total;
}

/* A tile's totals: in `registers`, or else in memory. */
typedef struct {
    bool held;
    vfloat (*registers)[MAX_TILE_VECTORS];
    float *memory;
    size_t stride;
} Totals;

/* A block's numbers for each of a tile's vectors. */
typedef struct {
    vfloat scales[MAX_TILE_VECTORS], offsets[MAX_TILE_VECTORS];
} BlockNumbers;

INLINE void add_block(Kind kind, Shape shape, const Int8Span *x, size_t block, IntTile dots,
                      IntTile sides, const BlockNumbers *w, Totals totals) {
    const bool held = totals.held;
    UNROLLED(r, shape.rows) {
        const BlockTotals a = totals_of_block(&x[r], (size_t)kind.block, block);
        UNROLLED(v, shape.vectors) {
            const size_t at = (size_t)r * totals.stride + (size_t)v * LANES;
            vint dot = dots[r][v];
            KEEP(dot);
            const vfloat total = add_block_to(
                held ? totals.registers[r][v] : load_float(totals.memory + at), kind.correction,
                dot, has_sides(kind) ? sides[r][v] : dot, w->scales[v], w->offsets[v], a);
            if (held)
                totals.registers[r][v] = total;
            else
                store_float(totals.memory + at, total);
        }
    }
}

#endif
