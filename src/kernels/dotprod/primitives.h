/* Arm64 with the dot product extension. */
#ifndef LOWGEMM_DOTPROD_PRIMITIVES_H
#define LOWGEMM_DOTPROD_PRIMITIVES_H

#include "kernels/arm/sdot.h"

INLINE vint finish_slab_quads(Form form, vint *quads, int count) {
    (void)form, (void)quads, (void)count;
    return splat_int(0);
}

INLINE vint add_products_of_lane(vint sums, vint values, vint four_quads, int lane) {
    const int8x16_t w = (int8x16_t)values, x = (int8x16_t)four_quads;
    int32x4_t result = (int32x4_t)sums;
    switch (lane) {
    case 0: result = vdotq_laneq_s32(result, w, x, 0); break;
    case 1: result = vdotq_laneq_s32(result, w, x, 1); break;
    case 2: result = vdotq_laneq_s32(result, w, x, 2); break;
    default: result = vdotq_laneq_s32(result, w, x, 3);
    }
    KEEP(result);
    return (vint)result;
}

/* One load gives a row four quads. */
INLINE void add_slab_quads(Kind kind, Shape shape, const vint (*values)[PANEL_VECTORS], Codes x,
                           int first, int count, IntTile sums) {
    (void)kind;
    UNROLLED(four, count / 4) {
        const int quad = first + 4 * four;
        vint rows[MAX_TILE_ROWS];
        UNROLLED(r, shape.rows) rows[r] = load_int(x.codes + r * x.row_bytes + 4 * quad);
        UNROLLED(lane, 4)
            UNROLLED(v, shape.vectors)
                UNROLLED(r, shape.rows)
                    sums[r][v] =
                        add_products_of_lane(sums[r][v], values[quad + lane][v], rows[r], lane);
    }
}

#endif
