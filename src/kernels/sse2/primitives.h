/* SSE2, which every x86-64 CPU has. With no byte multiply, it takes every class as int16. */
#ifndef LOWGEMM_SSE2_PRIMITIVES_H
#define LOWGEMM_SSE2_PRIMITIVES_H

#include "kernels/x86/words.h"
#include "kernels/x86/xmm.h"

INLINE vint load_u8(const void *from) {
    Ints zero = _mm_setzero_si128();
    return (vint)_mm_unpacklo_epi16(_mm_unpacklo_epi8(load_lowest_lane(from), zero), zero);
}

INLINE vint load_i8(const void *from) {
    return (vint)((vsigned)(load_u8(from) << 24) >> 24);
}

INLINE vint larger_int(vint a, vint b) {
    return choose((vsigned)a > (vsigned)b, a, b);
}

INLINE vint sum_bytes(vint signed_bytes) {
    vsigned_words even = (vsigned_words)((vwords)signed_bytes << 8) >> 8;
    return dot_words((vint)(even + ((vsigned_words)signed_bytes >> 8)), splat_int(0x00010001));
}

/* For value tables only. Out of line, because sixteen loads would bloat every unrolled loop. */
APART vint shuffle_bytes(vint table, vint indexes) {
    vbytes entries = (vbytes)table, codes = (vbytes)indexes;
    vwords pairs = {0};
    UNROLLED(i, 8) pairs[i] = (uint16_t)(entries[codes[2 * i]] | entries[codes[2 * i + 1]] << 8);
    return (vint)pairs;
}

INLINE vint byte_of_lanes(vint v, int byte) {
    return v >> 8 * byte & 0xff;
}

INLINE vint twice_in_lane(vint v) {
    return (v & 0xffff) | v << 16;
}

#define FOR_EACH_KIND(X) WORD_KINDS(X)

INLINE Kind slab_kind(const Class *c, Storage offsets) {
    return folded_kind(c, WORDS, offsets);
}

INLINE Kind gemv_kind(const Class *c, Shape shape) {
    (void)shape;
    return stored_kind(c, WORDS);
}

INLINE vint add_products(Kind kind, vint sums, vint values, vint x) {
    (void)kind;
    return add_word_products(sums, values, x);
}

INLINE vint multiplier_of(Kind kind, vint sub_scale) {
    (void)kind;
    return sub_scale;
}

INLINE vint add_run(Kind kind, vint dots, vint sums, vint multiplier) {
    (void)kind;
    return dots + sums * multiplier;
}

#endif
