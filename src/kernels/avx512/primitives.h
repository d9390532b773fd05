/* 512-bit primitives, which the avx512vnni tier shares. */
#ifndef LOWGEMM_AVX512_PRIMITIVES_H
#define LOWGEMM_AVX512_PRIMITIVES_H

#include <immintrin.h>

#define LANES 16
#define REGISTERS 32
#define FUSED 1
#define X86(name) _mm512_##name
typedef __m512i Ints;
typedef __m512 Floats;

#include "kernels/x86/shuffles.h"

#define BROADCASTS_OPERANDS
INLINE vfloat add_broadcast_product(vfloat total, const float *a, vfloat b) {
    __asm__ volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(total) : "v"(b), "m"(*a));
    return total;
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

INLINE vint narrow_to_bytes(vint a, vint b, vint c, vint d) {
    vint order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vint)_mm512_permutexvar_epi32((Ints)order, pack_to_bytes(a, b, c, d));
}

INLINE vint alternate_lanes(vint a, vint b, int odd) {
    vint even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (vint)_mm512_permutex2var_epi32((Ints)a, (Ints)(even + (uint32_t)odd), (Ints)b);
}

#endif
