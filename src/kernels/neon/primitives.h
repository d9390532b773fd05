/* Plain Arm64. smlal multiplies eight bytes at a time, so for int16 runs a quad's first two k move
 * to the low half of a vector and its last two to the high half. Values of 8 bits are widened at
 * once. */
#ifndef LOWGEMM_NEON_PRIMITIVES_H
#define LOWGEMM_NEON_PRIMITIVES_H

#include "kernels/arm/common.h"
#include "kernels/loops/broadcast_quads.h"

#define FOR_EACH_KIND(X) SIGNED_BYTE_KINDS(X) RUN_KINDS(X)

INLINE Kind slab_kind(const Class *c, Storage offsets) {
    return c->value_bits == 8 ? folded_kind(c, SIGNED_BYTES, offsets) : stored_kind(c, RUNS);
}

INLINE Kind gemv_kind(const Class *c, Shape shape) {
    (void)shape;
    return c->value_bits == 8 ? signed_gemv_kind(c) : stored_kind(c, RUNS);
}

INLINE vint arrange_values(Form form, vint values, int half) {
    (void)half;
    return form == RUNS ? as_pairs(values) : values;
}

INLINE vint splat_quad(Form form, const int8_t *codes, int quad) {
    if (form != RUNS) return splat_int(load_raw(codes, (size_t)quad, 4));
    return shuffle_bytes(load_lowest_lane(codes + 4 * (size_t)quad),
                         (vint){0x01000100, 0x01000100, 0x03020302, 0x03020302});
}

INLINE vint add_products(Kind kind, vint sums, vint values, vint x) {
    int8x16_t a = (int8x16_t)values, b = (int8x16_t)x;
    if (kind.form == RUNS)
        return (vint)vmlal_high_s8(vmlal_s8((int16x8_t)sums, vget_low_s8(a), vget_low_s8(b)), a, b);
    sums += (vint)vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                             vpaddlq_s16(vmull_high_s8(a, b)));
    KEEP(sums);
    return sums;
}

INLINE vint finish_slab_quads(Form form, vint *quads, int count) {
    (void)form, (void)quads, (void)count;
    return splat_int(0);
}

#endif
