/* Primitives that differ among the x86 tiers in their width alone. */
#ifndef LOWGEMM_X86_COMMON_H
#define LOWGEMM_X86_COMMON_H

#include "kernels/arithmetic.h"

/* X86(name) is an intrinsic of the tier's width. */
#if LANES == 4
#include <smmintrin.h>
#define X86(name) _mm_##name
typedef __m128i Ints;
typedef __m128 Floats;
#elif LANES == 8
#include <immintrin.h>
#define X86(name) _mm256_##name
typedef __m256i Ints;
typedef __m256 Floats;
#else
#include <immintrin.h>
#define X86(name) _mm512_##name
typedef __m512i Ints;
typedef __m512 Floats;
#endif

/* Each width defines this. */
INLINE vint load_u16(const void *from);

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) {
#if FUSED
    return (vfloat)X86(fmadd_ps)((Floats)a, (Floats)b, (Floats)c);
#else
    return a * b + c;
#endif
}

/* multiply_add in place. Otherwise GCC moves a long chain's total from register to register. */
INLINE vfloat add_product(vfloat total, vfloat a, vfloat b) {
#if FUSED
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
#else
    total += a * b;
    KEEP(total);
#endif
    return total;
}

/* One float for every lane, in the form that add_scaled() takes. */
typedef vfloat Factor;

INLINE Factor load_factor(const float *from) {
    return splat(*from);
}

INLINE vfloat add_scaled(vfloat total, Factor factor, vfloat v) {
    return add_product(total, factor, v);
}

/* c - a * b */
INLINE vfloat multiply_subtract(vfloat a, vfloat b, vfloat c) {
#if FUSED
    return (vfloat)X86(fnmadd_ps)((Floats)a, (Floats)b, (Floats)c);
#else
    return c - a * b;
#endif
}

INLINE vint round_to_int(vfloat v) {
    return (vint)X86(cvtps_epi32)((Floats)v);
}

/* Saturates. */
INLINE vint narrow_to_bytes(vint a, vint b, vint c, vint d) {
    return join_pieces((vint)X86(packs_epi16)(X86(packs_epi32)((Ints)a, (Ints)b),
                                              X86(packs_epi32)((Ints)c, (Ints)d)));
}

/* Saturates. Each 128 bits get four lanes of a, then of b. */
INLINE vint narrow_to_words(vint a, vint b) {
    return (vint)X86(packs_epi32)((Ints)a, (Ints)b);
}

INLINE vint larger_words(vint a, vint b) {
    return (vint)X86(max_epi16)((Ints)a, (Ints)b);
}

/* a * b / 2^15, with halves rounded up. */
INLINE vint scale_words(vint a, vint b) {
#ifdef __SSSE3__
    return (vint)X86(mulhrs_epi16)((Ints)a, (Ints)b);
#else
    const vwords high = (vwords)_mm_mulhi_epi16((Ints)a, (Ints)b), low = (vwords)a * (vwords)b;
    return (vint)(high + high + (((low >> 14) + 1) >> 1));
#endif
}

/* Each lane's two words, where pair_up() would have put them. */
INLINE vint as_pairs(vint v) {
    return v;
}

INLINE vfloat square_root(vfloat v) {
    return (vfloat)X86(sqrt_ps)((Floats)v);
}

INLINE vint dot_words(vint a, vint b) {
    return (vint)X86(madd_epi16)((Ints)a, (Ints)b);
}

INLINE vint splat_quad(Form form, const int8_t *codes, int quad) {
    (void)form;
#if LANES == 4
    /* With no broadcast from memory, shuffling a wide load beats shuffling a narrow one. */
    Ints four = _mm_load_si128((const Ints *)(const void *)codes + quad / 4);
    switch (quad % 4) {
    case 0: return (vint)_mm_shuffle_epi32(four, 0x00);
    case 1: return (vint)_mm_shuffle_epi32(four, 0x55);
    case 2: return (vint)_mm_shuffle_epi32(four, 0xaa);
    default: return (vint)_mm_shuffle_epi32(four, 0xff);
    }
#else
    return splat_int(load_raw(codes, (size_t)quad, 4));
#endif
}

INLINE vfloat larger_float(vfloat a, vfloat b) {
    return (vfloat)X86(max_ps)((Floats)a, (Floats)b);
}

INLINE vint zip_words(vint a, vint b, int half) {
    return (vint)(half ? X86(unpackhi_epi16)((Ints)a, (Ints)b)
                       : X86(unpacklo_epi16)((Ints)a, (Ints)b));
}

INLINE vint zip_lanes(vint a, vint b, int half) {
    return (vint)(half ? X86(unpackhi_epi32)((Ints)a, (Ints)b)
                       : X86(unpacklo_epi32)((Ints)a, (Ints)b));
}

INLINE long long load_f16_piece(const uint8_t *from) {
    long long four;
    memcpy(&four, from, sizeof four);
    return four;
}

INLINE __m128i load_piece(const uint8_t *from) {
    return _mm_loadu_si128((const void *)from);
}

#endif
