/* SSE2, which every x86-64 CPU has. With no byte multiply it splits every class into int16, and
 * with no byte shuffle it leaves lut to the scalar tier. */
#include "kernels/x86/sse.h"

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
__attribute__((noinline)) static vint shuffle_bytes(vint table, vint indexes) {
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

#define SPLITS_ALL_BYTES
#include "kernels/loops/int32_sums.h"

INLINE vint add_dot(const Class *c, vint sums, vint values, vint x) {
    (void)c;
    return add_word_products(sums, values, x);
}

#define TIER lowgemm_kernels_sse2
#define INT8_ROWS 1
#define INT8_VECTORS 4
#define STREAM_ROWS 4
#define STREAM_VECTORS(rows) ((rows) <= 2 ? 4 : 2)
#define STREAMED_BATCH 4
#define FP32_ROWS 3
#define FP32_VECTORS 4
#define FP32_DEPTH 256
#include "kernels/loops/tier.h"
