/* AVX-512 with VNNI. */
#ifndef LOWGEMM_AVX512VNNI_PRIMITIVES_H
#define LOWGEMM_AVX512VNNI_PRIMITIVES_H

#include "kernels/x86/vnni.h"
#include "kernels/x86/zmm.h"

INLINE vint add_byte_dots(vint sums, vint unsigned_bytes, vint signed_bytes) {
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
}

INLINE vint add_word_products(vint sums, vint a, vint b) {
    __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

#endif
