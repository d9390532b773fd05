/* AVX2 with VNNI, in its VEX encoding. */
#ifndef LOWGEMM_AVXVNNI_PRIMITIVES_H
#define LOWGEMM_AVXVNNI_PRIMITIVES_H

#include "kernels/x86/vnni.h"
#include "kernels/x86/ymm.h"

INLINE vint add_byte_dots(vint sums, vint unsigned_bytes, vint signed_bytes) {
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0"
                     : "+x"(sums)
                     : "x"(unsigned_bytes), "x"(signed_bytes));
    return sums;
}

INLINE vint add_word_products(vint sums, vint a, vint b) {
    __asm__ volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

#endif
