/* 512-bit primitives, for avx512 and avx512vnni. */
#ifndef LOWGEMM_X86_ZMM_H
#define LOWGEMM_X86_ZMM_H

#include "kernels/x86/shuffles.h"

INLINE vint pair_up(vint first, vint second) {
    const vint low_words = 0x01000100 + lane_numbers() % 4 * 0x04040404;
    return (vint)_mm512_mask_shuffle_epi8((Ints)first, 0xcccccccccccccccc, (Ints)second,
                                          (Ints)low_words);
}

INLINE vint load_u8(const void *from) {
    return (vint)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE vint load_i8(const void *from) {
    return (vint)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

INLINE vint load_u16(const void *from) {
    return (vint)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE vfloat load_f16(const void *from) {
    return (vfloat)_mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE vint load_table(const void *from) {
    return (vint)_mm512_broadcast_i32x4(_mm_loadu_si128(from));
}

INLINE void store_u16(void *to, vint v) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((Ints)v));
}

INLINE void store_f16(void *to, vfloat v) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph((Floats)v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vint join_pieces(vint v) {
    vint order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vint)_mm512_permutexvar_epi32((Ints)order, (Ints)v);
}

INLINE vint spread_bytes(const uint8_t *from, int count) {
    const vint quads = {0, 4, 0, 0, 1, 5, 0, 0, 2, 6, 0, 0, 3, 7, 0, 0};
    const vwords bytes = {0, 1, 2,  3,  0, 1, 2,  3,  4,  5,  6,  7,  4,  5,  6,  7,
                          8, 9, 10, 11, 8, 9, 10, 11, 12, 13, 14, 15, 12, 13, 14, 15};
    if (count == 16) return shuffle_bytes(load_table(from), (vint)(bytes << 8 | 0x80));
    const Ints all = _mm512_castsi256_si512(_mm256_loadu_si256((const void *)from));
    return zip_bytes(splat_int(0), (vint)_mm512_permutexvar_epi32((Ints)quads, all), 0);
}

INLINE vint pick_pieces(vint a, vint b, int width, int half) {
    if (width == 16)
        return (vint)(half ? _mm512_shuffle_i32x4((Ints)a, (Ints)b, 0xee)
                           : _mm512_shuffle_i32x4((Ints)a, (Ints)b, 0x44));
    return (vint)(half ? _mm512_shuffle_i32x4((Ints)a, (Ints)b, 0xdd)
                       : _mm512_shuffle_i32x4((Ints)a, (Ints)b, 0x88));
}

INLINE vint alternate_lanes(vint a, vint b, int odd) {
    vint even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (vint)_mm512_permutex2var_epi32((Ints)a, (Ints)(even + (uint32_t)odd), (Ints)b);
}

INLINE vint load_pieces(const uint8_t *base, const size_t *offsets, int step) {
    Ints pieces = _mm512_castsi128_si512(load_piece(base + offsets[0]));
    pieces = _mm512_inserti32x4(pieces, load_piece(base + offsets[step]), 1);
    pieces = _mm512_inserti32x4(pieces, load_piece(base + offsets[2 * step]), 2);
    return (vint)_mm512_inserti32x4(pieces, load_piece(base + offsets[3 * step]), 3);
}

INLINE vint load_halves(const uint8_t *base, const size_t *offsets) {
    return (vint)_mm512_inserti64x4(
        _mm512_castsi256_si512(_mm256_loadu_si256((const void *)(base + offsets[0]))),
        _mm256_loadu_si256((const void *)(base + offsets[8])), 1);
}

INLINE vfloat load_f16_pieces(const uint8_t *base, const size_t *offsets, int step) {
    __m256i pieces = _mm256_set1_epi64x(load_f16_piece(base + offsets[0]));
    pieces = _mm256_mask_set1_epi64(pieces, 2, load_f16_piece(base + offsets[step]));
    pieces = _mm256_mask_set1_epi64(pieces, 4, load_f16_piece(base + offsets[2 * step]));
    pieces = _mm256_mask_set1_epi64(pieces, 8, load_f16_piece(base + offsets[3 * step]));
    return (vfloat)_mm512_cvtph_ps(pieces);
}

INLINE vfloat load_f16_halves(const uint8_t *base, const size_t *offsets) {
    return (vfloat)_mm512_cvtph_ps(_mm256_inserti128_si256(
        _mm256_castsi128_si256(load_piece(base + offsets[0])), load_piece(base + offsets[8]), 1));
}

INLINE vfloat load_twice(const float *eight) {
    return (vfloat)_mm512_broadcast_f32x8(_mm256_loadu_ps(eight));
}

/* Older compilers come with assemblers that lack it. Only where lowgemm_has_bf16(). */
#if defined(__clang__) || __GNUC__ >= 10
#define MULTIPLIES_BF16 1
INLINE vfloat add_bf16_pairs(vfloat total, vfloat a, vfloat b) {
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
    return total;
}
#endif

INLINE void store_piece(void *to, vint v, int piece) {
    _mm_storeu_si128(to, piece == 0   ? _mm512_castsi512_si128((Ints)v)
                         : piece == 1 ? _mm512_extracti32x4_epi32((Ints)v, 1)
                         : piece == 2 ? _mm512_extracti32x4_epi32((Ints)v, 2)
                                      : _mm512_extracti32x4_epi32((Ints)v, 3));
}

#endif
