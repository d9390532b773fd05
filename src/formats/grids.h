/* Finds the grid to which a block's weights are rounded: it tries a few, and keeps the one with the
 * least squared error. The first is plain rounding to nearest, so none is worse than that.
 *
 * The weights have a largest magnitude near 1, so nothing here overflows or underflows. */
#ifndef LOWGEMM_GRIDS_H
#define LOWGEMM_GRIDS_H

#include "kernels/layout.h"

#include <math.h>

enum { WAYS = 16 }; /* partial sums, which let the compiler vectorize in a fixed order */

/* weight = level * scale + shift, for whole levels from lowest to highest. */
typedef struct {
    float scale, shift, lowest, highest;
} Grid;

typedef struct {
    const float *weights;
    const float *importance; /* NULL, or up to 1 */
    size_t count;
    bool may_shift;
} Block;

typedef struct {
    float error;
    Grid grid; /* the least-squares one for the levels that were chosen */
} Fit;

INLINE float level_of(float weight, float inverse, Grid grid) {
    float level = (weight - grid.shift) * inverse;
    level = level > grid.lowest ? level : grid.lowest;
    return round_to_whole(level < grid.highest ? level : grid.highest);
}

INLINE float zero_point_of(Grid grid) {
    return -grid.lowest - grid.shift / grid.scale;
}

INLINE float total_of(float sums[WAYS]) {
    for (size_t half = WAYS / 2; half; half /= 2)
        for (size_t i = 0; i < half; i++) sums[i] += sums[half + i];
    return sums[0];
}

/* `whole` is the sum of the importances, and `grid` has no shift. */
INLINE Fit fit_grid(bool weighted, const Block *block, float whole, Grid grid) {
    const float inverse = 1 / grid.scale;
    float errors[WAYS] = {0}, products[WAYS] = {0}, squares[WAYS] = {0};
    float misses[WAYS] = {0}, levels[WAYS] = {0};
    for (size_t k = 0; k < block->count; k += WAYS)
        for (size_t i = 0; i < WAYS; i++) {
            const float weight = block->weights[k + i], level = level_of(weight, inverse, grid);
            const float miss = weight - level * grid.scale;
            const float share = weighted ? block->importance[k + i] : 1;
            errors[i] += share * miss * miss;
            products[i] += share * miss * level;
            squares[i] += share * level * level;
            if (weighted) misses[i] += share * miss, levels[i] += share * level;
        }
    const float error = total_of(errors), product = total_of(products), square = total_of(squares);
    if (weighted && block->may_shift) {
        const float miss = total_of(misses), level = total_of(levels);
        const float spread = whole * square - level * level;
        const float step = (whole * product - level * miss) / spread;
        const float shift = (miss - step * level) / whole;
        const Grid moved = {grid.scale + step, shift, grid.lowest, grid.highest};
        const float zero_point = zero_point_of(moved);
        /* Otherwise the levels are nearly all one, or F16 could not hold the zero point well. */
        if (spread > 0x1p-10f * whole * square && zero_point >= 0 &&
            zero_point <= grid.highest - grid.lowest)
            return (Fit){error - step * product - shift * miss, moved};
    }
    const float step = square > 0 ? product / square : 0;
    grid.scale += step;
    return (Fit){error - step * product, grid};
}

static Grid plain_grid(float low, float high, int bits, bool asymmetric) {
    float top = (float)((1 << bits) - 1), zero_point = (float)(1 << (bits - 1));
    /* The lowest code reaches one step further than the highest, so it takes the largest weight. */
    float scale = (high > -low ? high : low) / -zero_point;
    if (asymmetric) {
        scale = (high - low) / top;
        zero_point = round_to_whole(-low / scale);
    }
    return (Grid){scale, 0, -zero_point, top - zero_point};
}

/* A grid covers these shares of the block's range: a finer one that clips the ends can win. */
static const float COVERAGES[] = {1.0f, 1.05f, 0.93f, 0.8f};

INLINE Grid best_grid_as(bool weighted, const Block *block, Grid plain) {
    Fit best = {INFINITY, plain};
    float whole = 0;
    for (size_t k = 0; weighted && k < block->count; k++) whole += block->importance[k];
    for (size_t i = 0; i < sizeof COVERAGES / sizeof *COVERAGES; i++) {
        const Grid grid = {plain.scale * COVERAGES[i], 0, plain.lowest, plain.highest};
        const Fit fit = fit_grid(weighted, block, whole, grid);
        if (fit.error < best.error) best = fit;
    }
    return best.grid;
}

static Grid best_grid(const Block *block, Grid plain) {
    return block->importance ? best_grid_as(true, block, plain) : best_grid_as(false, block, plain);
}

#endif
