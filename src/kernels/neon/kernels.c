/* Plain Arm64. smlal multiplies eight bytes at a time, so for int16 runs a quad's first two k move
 * to the low half of a vector and its last two to the high half. Values of 8 bits are widened at
 * once. */
#include "kernels/neon/primitives.h"

INLINE bool splits_bytes(const Class *c) {
    (void)c;
    return false;
}

INLINE bool sums_in_int16(const Class *c) {
    return c->value_bits < 8;
}

INLINE vint arrange_values(const Class *c, vint values) {
    if (!sums_in_int16(c)) return signed_values(c, values);
    return shuffle_bytes(values, (vint){0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a});
}

INLINE vint splat_quad(const Class *c, const int8_t *codes, int quad) {
    if (!sums_in_int16(c)) return splat_int(load_raw(codes, (size_t)quad, 4));
    return shuffle_bytes(load_lowest_lane(codes + 4 * (size_t)quad),
                         (vint){0x01000100, 0x01000100, 0x03020302, 0x03020302});
}

INLINE vint add_dot(const Class *c, vint sums, vint values, vint x) {
    int8x16_t a = (int8x16_t)values, b = (int8x16_t)x;
    if (sums_in_int16(c))
        return (vint)vmlal_high_s8(vmlal_s8((int16x8_t)sums, vget_low_s8(a), vget_low_s8(b)), a, b);
    sums += (vint)vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                             vpaddlq_s16(vmull_high_s8(a, b)));
    KEEP(sums);
    return sums;
}

INLINE vint multiplier_of(const Class *c, vint sub_scale) {
    (void)c;
    return sub_scale;
}

INLINE vint widen_run(const Class *c, vint sums, vint multiplier) {
    return (sums_in_int16(c) ? (vint)vpaddlq_s16((int16x8_t)sums) : sums) * multiplier;
}

#define TIER lowgemm_kernels_neon
#define INT8_ROWS 2
#define INT8_VECTORS 4
#define STREAM_ROWS 4
#define STREAM_VECTORS(rows) ((rows) <= 2 ? 4 : 2)
#define STREAMED_BATCH 4
#define FP32_ROWS 6
#define FP32_VECTORS 4
#define FP32_DEPTH 256
#define LUT_ROWS 4
#define LUT_VECTORS 4
#include "kernels/loops/tier.h"
