/* sdot, which sums a quad of signed bytes in int32. The i8mm tier streams with it too. */
#ifndef LOWGEMM_DOTPROD_PRIMITIVES_H
#define LOWGEMM_DOTPROD_PRIMITIVES_H

#include "kernels/neon/primitives.h"

#include "kernels/loops/int32_sums.h"

INLINE vint arrange_values(const Class *c, vint values) {
    return signed_values(c, values);
}

/* sdot can take its quad from one lane, which spares the broadcast. */
INLINE vint splat_quad(const Class *c, const int8_t *codes, int quad) {
    (void)c;
    return load_lowest_lane(codes + 4 * (size_t)quad);
}

INLINE vint add_dot(const Class *c, vint sums, vint values, vint x) {
    (void)c;
    return (vint)vdotq_laneq_s32((int32x4_t)sums, (int8x16_t)values, (int8x16_t)x, 0);
}

#endif
