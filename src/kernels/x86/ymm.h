/* 256-bit primitives, for avx2 and avxvnni. */
#ifndef LOWGEMM_X86_YMM_H
#define LOWGEMM_X86_YMM_H

#include "kernels/x86/shuffles.h"

/* On Zen 2, a shift of bits would share its port with the stores. */
INLINE vint pair_up(vint first, vint second) {
    return (vint)_mm256_blend_epi16((Ints)first, _mm256_slli_si256((Ints)second, 2), 0xaa);
}

INLINE vint load_u8(const void *from) {
    return (vint)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

INLINE vint load_i8(const void *from) {
    return (vint)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

INLINE vint load_u16(const void *from) {
    return (vint)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE vfloat load_f16(const void *from) {
    return (vfloat)_mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE vint load_table(const void *from) {
    return (vint)_mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}

INLINE void store_u16(void *to, vint v) {
    _mm_storeu_si128(to, _mm_packus_epi32(_mm256_castsi256_si128((Ints)v),
                                          _mm256_extracti128_si256((Ints)v, 1)));
}

INLINE void store_f16(void *to, vfloat v) {
    _mm_storeu_si128(to, _mm256_cvtps_ph((Floats)v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vint join_pieces(vint v) {
    return (vint)_mm256_permutevar8x32_epi32((Ints)v, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE vint spread_bytes(const uint8_t *from, int count) {
    (void)count;
    const vwords bytes = {0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15};
    return shuffle_bytes(load_table(from), (vint)(bytes << 8 | 0x80));
}

INLINE vint pick_pieces(vint a, vint b, int width, int half) {
    (void)width;
    return (vint)(half ? _mm256_permute2x128_si256((Ints)a, (Ints)b, 0x31)
                       : _mm256_inserti128_si256((Ints)a, _mm256_castsi256_si128((Ints)b), 1));
}

INLINE vint alternate_lanes(vint a, vint b, int odd) {
    Floats halves = odd ? _mm256_shuffle_ps((Floats)a, (Floats)b, 0xdd)
                        : _mm256_shuffle_ps((Floats)a, (Floats)b, 0x88);
    return (vint)_mm256_permute4x64_epi64((Ints)halves, 0xd8);
}

INLINE vint load_pieces(const uint8_t *base, const size_t *offsets, int step) {
    return (vint)_mm256_inserti128_si256(_mm256_castsi128_si256(load_piece(base + offsets[0])),
                                         load_piece(base + offsets[step]), 1);
}

INLINE vint load_halves(const uint8_t *base, const size_t *offsets) {
    return load_int(base + offsets[0]);
}

INLINE vfloat load_f16_pieces(const uint8_t *base, const size_t *offsets, int step) {
    const __m128 low = _mm_castsi128_ps(_mm_loadl_epi64((const void *)(base + offsets[0])));
    const __m128 high = _mm_castsi128_ps(_mm_set1_epi64x(load_f16_piece(base + offsets[step])));
    return (vfloat)_mm256_cvtph_ps(_mm_castps_si128(_mm_blend_ps(low, high, 12)));
}

INLINE void store_piece(void *to, vint v, int piece) {
    _mm_storeu_si128(to, piece ? _mm256_extracti128_si256((Ints)v, 1)
                               : _mm256_castsi256_si128((Ints)v));
}

#endif
