/* Arm64 with smmla, which multiplies two rows by two columns over eight k:
 *
 *     | r0: k0..k7 | r1: k0..k7 |  x  | c0: k0..k7 | c1: k0..k7 |  ->  | r0c0 r0c1 r1c0 r1c1 | */
#ifndef LOWGEMM_I8MM_PRIMITIVES_H
#define LOWGEMM_I8MM_PRIMITIVES_H

#include "kernels/arm/sdot.h"

_Static_assert(TILE_ROWS % 2 == 0 && RUN_TILE_ROWS % 2 == 0, "smmla takes rows in pairs");

/* Two quads of four columns become eight k of columns 0 and 1, then of columns 2 and 3. */
INLINE vint finish_slab_quads(Form form, vint *quads, int count) {
    (void)form;
    UNROLLED(i, count / 2) {
        const uint32x4_t first = (uint32x4_t)quads[2 * i], second = (uint32x4_t)quads[2 * i + 1];
        quads[2 * i] = (vint)vzip1q_u32(first, second);
        quads[2 * i + 1] = (vint)vzip2q_u32(first, second);
    }
    return splat_int(0);
}

INLINE void add_slab_quads(Kind kind, Shape shape, const vint (*values)[PANEL_VECTORS], Codes x,
                           int first, int count, IntTile sums) {
    (void)kind;
    int32x4_t squares[MAX_TILE_ROWS / 2][MAX_TILE_VECTORS][2];
    UNROLLED(p, shape.rows / 2)
        UNROLLED(v, shape.vectors)
            UNROLLED(half, 2) squares[p][v][half] = vdupq_n_s32(0);
    UNROLLED(i, count / 2)
        UNROLLED(p, shape.rows / 2) {
            const int quad = first + 2 * i;
            const int8_t *upper = x.codes + 2 * p * x.row_bytes + 4 * quad;
            const int8x16_t rows = vcombine_s8(vld1_s8(upper), vld1_s8(upper + x.row_bytes));
            UNROLLED(v, shape.vectors)
                UNROLLED(half, 2) {
                    squares[p][v][half] =
                        vmmlaq_s32(squares[p][v][half], rows, (int8x16_t)values[quad + half][v]);
                    KEEP(squares[p][v][half]);
                }
        }
    TILE(r, v, shape) {
        const uint64x2_t left = (uint64x2_t)squares[r / 2][v][0],
                         right = (uint64x2_t)squares[r / 2][v][1];
        sums[r][v] += (vint)(r % 2 ? vzip2q_u64(left, right) : vzip1q_u64(left, right));
    }
}

#endif
