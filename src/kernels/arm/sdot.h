/* What dotprod and i8mm share: signed slabs, and gemv by sdot, which sums a quad in int32. */
#ifndef LOWGEMM_ARM_SDOT_H
#define LOWGEMM_ARM_SDOT_H

#include "kernels/arm/common.h"

#define FOR_EACH_KIND(X) SIGNED_BYTE_KINDS(X)

INLINE Kind slab_kind(const Class *c, Storage offsets) {
    return folded_kind(c, SIGNED_BYTES, offsets);
}

INLINE Kind gemv_kind(const Class *c, Shape shape) {
    (void)shape;
    return c->value_bits == 8 ? signed_gemv_kind(c) : stored_kind(c, BYTES);
}

INLINE vint arrange_values(Form form, vint values, int half) {
    (void)form, (void)half;
    return values;
}

/* sdot can take its quad from one lane, which spares the broadcast. */
INLINE vint splat_quad(Form form, const int8_t *codes, int quad) {
    (void)form;
    return load_lowest_lane(codes + 4 * (size_t)quad);
}

INLINE vint add_products(Kind kind, vint sums, vint values, vint x) {
    (void)kind;
    return (vint)vdotq_laneq_s32((int32x4_t)sums, (int8x16_t)values, (int8x16_t)x, 0);
}

#endif
