/* 128-bit primitives that need no more than SSE2. Neither SSE tier has fp16 instructions. */
#ifndef LOWGEMM_X86_XMM_H
#define LOWGEMM_X86_XMM_H

#include "kernels/x86/common.h"

INLINE vint pair_up(vint first, vint second) {
    return (first & 0xffff) | second << 16;
}

INLINE Ints load_lowest_lane(const void *from) {
    return _mm_cvtsi32_si128((int)load_raw(from, 0, 4));
}

INLINE vint load_u16(const void *from) {
    return (vint)_mm_unpacklo_epi16(_mm_loadl_epi64(from), _mm_setzero_si128());
}

/* As float_from_f16(). Read as if it were normal, a subnormal comes out as half of itself plus
 * 2^-15. Undoing that lowers just those numbers. */
INLINE vfloat load_f16(const void *from) {
    const vint half = (vint)_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(from));
    const vint magnitude = half & MAGNITUDE_BITS;
    const vint special = (vint)((vsigned)magnitude > 0x7bffffff) & INFINITY_BITS;
    const vfloat normal = (vfloat)((magnitude >> 3) + ((127 - 15) << 23));
    const vint value = (vint)_mm_min_ps((Floats)(normal + normal - 0x1p-14f), (Floats)normal);
    return (vfloat)(value | special | (half ^ magnitude));
}

INLINE vint load_table(const void *from) {
    return load_int(from);
}

INLINE void store_u16(void *to, vint v) {
    Ints extended = (Ints)((vsigned)(v << 16) >> 16);
    _mm_storel_epi64(to, _mm_packs_epi32(extended, extended));
}

/* As f16_from_float(). */
INLINE void store_f16(void *to, vfloat v) {
    vint bits = (vint)v & MAGNITUDE_BITS;
    vint half = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    half = choose((vfloat)bits < 0x1p-14f, round_to_int((vfloat)bits * 0x1p24f), half);
    half = choose((vfloat)bits >= 65520, splat_int(0x7c00), half);
    half = choose((vsigned)bits > INFINITY_BITS, splat_int(0x7e00), half);
    store_u16(to, half | ((vint)v >> 16 & 0x8000));
}

INLINE vint join_pieces(vint v) {
    return v;
}

/* Of `count` repeating bytes, 2 * LANES as words' high bytes, in narrow_to_words()'s order. */
INLINE vint spread_bytes(const uint8_t *from, int count) {
    (void)count;
    return (vint)_mm_unpacklo_epi8(_mm_setzero_si128(), _mm_loadl_epi64((const void *)from));
}

INLINE vint alternate_lanes(vint a, vint b, int odd) {
    return (vint)(odd ? _mm_shuffle_ps((Floats)a, (Floats)b, 0xdd)
                      : _mm_shuffle_ps((Floats)a, (Floats)b, 0x88));
}

INLINE vint load_pieces(const uint8_t *base, const size_t *offsets, int step) {
    (void)step;
    return (vint)load_piece(base + offsets[0]);
}

INLINE vint load_halves(const uint8_t *base, const size_t *offsets) {
    return load_int(base + offsets[0]);
}

INLINE void store_piece(void *to, vint v, int piece) {
    (void)piece;
    store_int(to, v);
}

#endif
