/* Primitives for the x86 tiers from SSE4.1 up, which have a byte shuffle. */
#ifndef LOWGEMM_X86_SHUFFLES_H
#define LOWGEMM_X86_SHUFFLES_H

#include "kernels/x86/common.h"

INLINE vint larger_int(vint a, vint b) {
    return (vint)X86(max_epi32)((Ints)a, (Ints)b);
}

/* Each word gets the sum of its two products. */
INLINE vwords multiply_bytes(vint unsigned_bytes, vint signed_bytes) {
    return (vwords)X86(maddubs_epi16)((Ints)unsigned_bytes, (Ints)signed_bytes);
}

INLINE vint sum_bytes(vint signed_bytes) {
    return dot_words((vint)multiply_bytes(splat_int(0x01010101), signed_bytes),
                     splat_int(0x00010001));
}

INLINE vint shuffle_bytes(vint table, vint indexes) {
    return (vint)X86(shuffle_epi8)((Ints)table, (Ints)indexes);
}

INLINE vint zip_bytes(vint a, vint b, int half) {
    return (vint)(half ? X86(unpackhi_epi8)((Ints)a, (Ints)b)
                       : X86(unpacklo_epi8)((Ints)a, (Ints)b));
}

/* Shuffles within each lane: `pattern` names its bytes 0 to 3, and 0x80 gives a zero. */
INLINE vint shuffle_lanes(vint v, uint32_t pattern) {
    vint indexes;
    UNROLLED(lane, LANES) indexes[lane] = pattern + 0x04040404U * (uint32_t)(lane % 4);
    return shuffle_bytes(v, indexes);
}

INLINE vint byte_of_lanes(vint v, int byte) {
    return byte == 0   ? v & 0xff
           : byte == 3 ? v >> 24
                       : shuffle_lanes(v, 0x80808000U + (uint32_t)byte);
}

INLINE vint twice_in_lane(vint v) {
    return shuffle_lanes(v, 0x01000100);
}

INLINE vint word_of_lanes(vint v, int word) {
    return word ? (vint)((vsigned)v >> 16) : dot_words(v, splat_int(1));
}

INLINE vint add_byte_products(vint sums, vint unsigned_bytes, vint signed_bytes) {
    vwords words = multiply_bytes(unsigned_bytes, signed_bytes);
#ifndef __AVX__
    /* In place after a run's first quad, or GCC moves the sums from register to register. */
    if (!__builtin_constant_p(sums[0])) {
        __asm__ volatile("paddw %1, %0" : "+x"(sums) : "x"(words));
        return sums;
    }
#endif
    words += (vwords)sums;
    KEEP(words);
    return (vint)words;
}

INLINE vint add_planes(vint sums, vint entries) {
    return add_byte_products(sums, splat_int(0x02010201), entries);
}

#endif
