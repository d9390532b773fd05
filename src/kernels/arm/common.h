/* Primitives for every Arm64 tier. */
#ifndef LOWGEMM_ARM_COMMON_H
#define LOWGEMM_ARM_COMMON_H

#include "kernels/arithmetic.h"

#include <arm_neon.h>

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) {
    return (vfloat)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE vfloat add_product(vfloat total, vfloat a, vfloat b) {
    return multiply_add(a, b, total);
}

typedef float Factor;

INLINE Factor load_factor(const float *from) {
    return *from;
}

/* In place and in order. Otherwise compilers load a tile's factors early, and spill its totals. */
INLINE vfloat add_scaled(vfloat total, Factor factor, vfloat v) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(total) : "w"(v), "w"(factor));
    return total;
}

INLINE vfloat multiply_subtract(vfloat a, vfloat b, vfloat c) {
    return (vfloat)vfmsq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE vint round_to_int(vfloat v) {
    return (vint)vcvtnq_s32_f32((float32x4_t)v);
}

INLINE vint larger_int(vint a, vint b) {
    return (vint)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

INLINE vint sum_bytes(vint signed_bytes) {
    return (vint)vpaddlq_s16(vpaddlq_s8((int8x16_t)signed_bytes));
}

INLINE vint load_lowest_lane(const void *from) {
    return (vint){load_raw(from, 0, 4)};
}

INLINE vint load_u8(const void *from) {
    return (vint)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)load_lowest_lane(from)))));
}

INLINE vint load_i8(const void *from) {
    return (vint)vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)load_lowest_lane(from)))));
}

INLINE vint load_u16(const void *from) {
    return (vint)vmovl_u16((uint16x4_t)vld1_u8(from));
}

INLINE vfloat load_f16(const void *from) {
    return (vfloat)vcvt_f32_f16((float16x4_t)vld1_u8(from));
}

INLINE vint load_table(const void *from) {
    return load_int(from);
}

INLINE void store_u16(void *to, vint v) {
    vst1_u8(to, (uint8x8_t)vmovn_u32((uint32x4_t)v));
}

INLINE void store_f16(void *to, vfloat v) {
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32((float32x4_t)v));
}

INLINE vint narrow_to_words(vint a, vint b) {
    return (vint)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
}

INLINE vint join_pieces(vint v) {
    return v;
}

INLINE vint narrow_to_bytes(vint a, vint b, vint c, vint d) {
    return (vint)vqmovn_high_s16(vqmovn_s16((int16x8_t)narrow_to_words(a, b)),
                                 (int16x8_t)narrow_to_words(c, d));
}

INLINE vint spread_bytes(const uint8_t *from, int count) {
    (void)count;
    return (vint)vshll_n_u8(vld1_u8(from), 8);
}

INLINE vint larger_words(vint a, vint b) {
    return (vint)vmaxq_s16((int16x8_t)a, (int16x8_t)b);
}

INLINE vint scale_words(vint a, vint b) {
    return (vint)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b);
}

INLINE vfloat square_root(vfloat v) {
    return (vfloat)vsqrtq_f32((float32x4_t)v);
}

INLINE vint alternate_lanes(vint a, vint b, int odd) {
    return (vint)(odd ? vuzp2q_u32((uint32x4_t)a, (uint32x4_t)b)
                      : vuzp1q_u32((uint32x4_t)a, (uint32x4_t)b));
}

INLINE vint shuffle_bytes(vint table, vint indexes) {
    return (vint)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indexes);
}

INLINE vint zip_bytes(vint a, vint b, int half) {
    return (vint)(half ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b)
                       : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
}

INLINE vint zip_words(vint a, vint b, int half) {
    return (vint)(half ? vzip2q_u16((uint16x8_t)a, (uint16x8_t)b)
                       : vzip1q_u16((uint16x8_t)a, (uint16x8_t)b));
}

INLINE vint zip_lanes(vint a, vint b, int half) {
    return (vint)(half ? vzip2q_u32((uint32x4_t)a, (uint32x4_t)b)
                       : vzip1q_u32((uint32x4_t)a, (uint32x4_t)b));
}

INLINE vint load_pieces(const uint8_t *base, const size_t *offsets, int step) {
    (void)step;
    return load_int(base + offsets[0]);
}

INLINE vint load_halves(const uint8_t *base, const size_t *offsets) {
    return load_int(base + offsets[0]);
}

INLINE void store_piece(void *to, vint v, int piece) {
    (void)piece;
    store_int(to, v);
}

INLINE vfloat larger_float(vfloat a, vfloat b) {
    return (vfloat)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE vint byte_of_lanes(vint v, int byte) {
    return shuffle_bytes(v, (vint){0, 4, 8, 12} + (0x80808000U + (uint32_t)byte));
}

INLINE vint twice_in_lane(vint v) {
    return (vint)vtrn1q_u16((uint16x8_t)v, (uint16x8_t)v);
}

INLINE vint word_of_lanes(vint v, int word) {
    return (vint)((vsigned)(word ? v : v << 16) >> 16);
}

INLINE vint add_planes(vint sums, vint entries) {
    return (vint)vsraq_n_s16(vpadalq_s8((int16x8_t)sums, (int8x16_t)entries), (int16x8_t)entries,
                             8);
}

/* Arm multiplies signed bytes, so in gemv 8-bit values give up 128. That is all of the zero point
 * of a class with sub-scales, and the others add it back once a block. */
INLINE Kind signed_gemv_kind(const Class *c) {
    Kind kind = stored_kind(c, SIGNED_BYTES);
    kind.correction = c->sub_block ? NOTHING : LESS_BIASED_ZERO_POINT;
    return kind;
}

INLINE Codes codes_of(Form form, int rows, const Int8Span *x, SplitRow *split) {
    (void)form, (void)rows, (void)split;
    return (Codes){x->codes, sizeof *x};
}

INLINE vint multiplier_of(Kind kind, vint sub_scale) {
    (void)kind;
    return sub_scale;
}

INLINE vint add_run(Kind kind, vint dots, vint sums, vint multiplier) {
    return dots + (kind.form == RUNS ? (vint)vpaddlq_s16((int16x8_t)sums) : sums) * multiplier;
}

/* The first's four columns, then the second's. */
INLINE vint pair_up(vint first, vint second) {
    return (vint)vuzp1q_u16((uint16x8_t)first, (uint16x8_t)second);
}

INLINE vint as_pairs(vint v) {
    return shuffle_bytes(v, (vint){0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a});
}

/* Which products go to which lane differs from x86. */
INLINE vint add_word_products(vint sums, vint a, vint b) {
    const int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return (vint)vmlal_high_s16(vmlal_s16((int32x4_t)sums, vget_low_s16(left), vget_low_s16(right)),
                                left, right);
}

INLINE vint add_pair_products(vint sums, vint pairs, const int16_t *x) {
    const int16x8_t factors = (int16x8_t)pairs, two = (int16x8_t)load_lowest_lane(x);
    return (vint)vmlal_high_laneq_s16(
        vmlal_laneq_s16((int32x4_t)sums, vget_low_s16(factors), two, 0), factors, two, 1);
}

#endif
