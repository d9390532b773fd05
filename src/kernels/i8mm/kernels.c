/* Arm64 with smmla, which multiplies two rows by two columns over eight k:
 *
 *     | r0: k0..k7 | r1: k0..k7 |  x  | c0: k0..k7 | c1: k0..k7 |  ->  | r0c0 r0c1 r1c0 r1c1 |
 *
 * It replaces the innermost loop over slabs, and inherits lut and fp32. */
#include "kernels/dotprod/primitives.h"

#include "kernels/loops/slab.h"

#define REPLACES_SLAB_QUADS

/* Two quads of four columns become eight k of columns 0 and 1, then of columns 2 and 3. */
INLINE void pair_slab_quads(size_t span_k, Slab *slab) {
    for (vint *pair = slab->values; pair < slab->values + span_k / 4; pair += 2) {
        uint32x4_t first = (uint32x4_t)pair[0], second = (uint32x4_t)pair[1];
        pair[0] = (vint)vzip1q_u32(first, second);
        pair[1] = (vint)vzip2q_u32(first, second);
    }
}

/* A tile of one row multiplies that row twice. */
INLINE void add_slab_quads(Shape shape, const Slab *slabs, const Int8Span *x, size_t first,
                           int count, IntTile sums) {
    const int row_pairs = (shape.rows + 1) / 2;
    int32x4_t squares[MAX_TILE_ROWS / 2][MAX_TILE_VECTORS][2];
    UNROLLED(p, row_pairs)
        UNROLLED(v, shape.vectors)
            UNROLLED(half, 2) squares[p][v][half] = vdupq_n_s32(0);
    UNROLLED(i, count / 2)
        UNROLLED(p, row_pairs) {
            size_t k = 4 * first + 8 * (size_t)i;
            int8x16_t rows = vcombine_s8(vld1_s8(x[2 * p].codes + k),
                                         vld1_s8(x[2 * p + (shape.rows > 1)].codes + k));
            UNROLLED(v, shape.vectors)
                UNROLLED(half, 2) {
                    vint columns = (slabs[v].values + first)[2 * i + half];
                    squares[p][v][half] = vmmlaq_s32(squares[p][v][half], rows, (int8x16_t)columns);
                    KEEP(squares[p][v][half]);
                }
        }
    UNROLLED(r, shape.rows)
        UNROLLED(v, shape.vectors) {
            uint64x2_t left = (uint64x2_t)squares[r / 2][v][0],
                       right = (uint64x2_t)squares[r / 2][v][1];
            sums[r][v] += (vint)(r % 2 ? vzip2q_u64(left, right) : vzip1q_u64(left, right));
        }
}

#define TIER lowgemm_kernels_i8mm
#define INT8_ROWS 2
#define INT8_VECTORS 4
#define STREAM_ROWS 4
#define STREAM_VECTORS(rows) ((rows) <= 2 ? 4 : 2)
#define STREAMED_BATCH 4
#include "kernels/loops/tier.h"
