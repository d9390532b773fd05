/* The types of attention's cache. A quantized one has blocks of 32 codes:
 *
 *     | fp16 scale | fp16 minimum, in some | fifth bits, in some | bytes or nibbles |
 *
 * The low nibbles hold the first 16 codes. An element is code * scale + minimum, where the product
 * is exact. A new type needs a row here, and a case in scalar/cache.h and in loops/cache_codes.h.
 */
#ifndef LOWGEMM_KERNELS_CACHE_TYPES_H
#define LOWGEMM_KERNELS_CACHE_TYPES_H

#include "kernels/layout.h"

enum { KV_BLOCK = 32, SCALE_BYTES = 2, NIBBLE_BYTES = KV_BLOCK / 2 };

/* clang-format off */
#define FOR_EACH_CACHE_TYPE(X) \
    X(F32) X(F16) X(BF16) X(F8_E4M3) X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(IQ4_NL)
/* clang-format on */

/* Codes lie in [-span, span), or with a minimum in [0, span). */
typedef struct {
    int bits, span;
    bool has_minimum;
} BlockForm;

INLINE BlockForm block_form(lowgemm_type type) {
    switch (type) {
    case LOWGEMM_Q8_0: return (BlockForm){8, 128, false};
    case LOWGEMM_Q4_0: return (BlockForm){4, 8, false};
    case LOWGEMM_Q4_1: return (BlockForm){4, 16, true};
    case LOWGEMM_Q5_0: return (BlockForm){5, 16, false};
    case LOWGEMM_Q5_1: return (BlockForm){5, 32, true};
    case LOWGEMM_IQ4_NL: return (BlockForm){4, 128, false};
    default: return (BlockForm){0};
    }
}

INLINE bool is_quantized(lowgemm_type type) {
    return block_form(type).bits != 0;
}

/* Of so many elements, which for a quantized type must be whole blocks. */
INLINE size_t cell_bytes(lowgemm_type type, size_t elements) {
    const BlockForm form = block_form(type);
    if (!form.bits) return elements * size_of_type(type);
    return elements / KV_BLOCK *
           (size_t)(SCALE_BYTES * (1 + form.has_minimum) + form.bits * KV_BLOCK / 8);
}

#endif
