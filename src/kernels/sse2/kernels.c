/* SSE2, which every x86-64 CPU has. With no byte multiply it splits every class into int16, and
 * with no byte shuffle it leaves lut to the scalar tier. docs/kernels.md has the measured shapes.
 */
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

INLINE vint smaller_int(vint a, vint b) {
    return choose((vsigned)a > (vsigned)b, b, a);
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

INLINE int int8_rows(const Class *c) {
    (void)c;
    return 1;
}

INLINE int stream_vectors(const Class *c, int rows) {
    (void)c;
    return rows <= 2 ? 4 : 2;
}

#define TIER lowgemm_kernels_sse2
#define INT8_VECTORS 4
#define FP32_ROWS 3
#define FP32_VECTORS 4
#define FP32_DEPTH 256
#include "kernels/loops/tier.h"
