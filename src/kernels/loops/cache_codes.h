/* Reads each type of attention's cache along a row. */
#ifndef LOWGEMM_CACHE_CODES_H
#define LOWGEMM_CACHE_CODES_H

#include "kernels/loops/load_numbers.h"

/* Read as if it were normal, a subnormal comes out as half of itself plus 2^-7. */
INLINE vfloat load_f8(const uint8_t *from) {
    const vint bits = load_i8(from), magnitude = bits & 0x7f;
    const vfloat negated = (vfloat)((magnitude << 20) + ((256U + 127 - 7) << 23));
    const vint value = (vint)larger_float(multiply_add(negated, splat(2), splat(0x1p-6f)), negated);
    return (vfloat)((value & MAGNITUDE_BITS) | (bits & 1U << 31) | (vint)(magnitude == 0x7f));
}

INLINE vfloat load_elements(lowgemm_type type, const uint8_t *row, size_t first) {
    return type == LOWGEMM_F8_E4M3 ? load_f8(row + first) : load_numbers(row, first, type);
}

/* LANES of a block's codes. */
INLINE vint load_codes(lowgemm_type type, const uint8_t *block, int first) {
    if (type == LOWGEMM_Q8_0) return load_i8(block + SCALE_BYTES + first);
    const uint8_t *nibbles = block + cell_bytes(type, KV_BLOCK) - NIBBLE_BYTES;
    const vint pairs = load_u8(nibbles + first % NIBBLE_BYTES);
    vint codes = first < NIBBLE_BYTES ? pairs & 15 : pairs >> 4;
    if (type == LOWGEMM_IQ4_NL) return (shuffle_bytes(load_table(IQ4_VALUES), codes) & 0xff) - 128;
    const BlockForm form = block_form(type);
    if (form.bits == 5) {
        const vint bits = lane_bits(first);
        codes |= (vint)((bits & load_raw(nibbles - 4, 0, 4)) == bits) & 16;
    }
    return form.has_minimum ? codes : codes - (uint32_t)form.span;
}

/* Twice as many, as words of code * 2^15 / span in narrow_to_words()'s order. The two common types
 * have a shorter way to the same. */
INLINE vint load_code_words(lowgemm_type type, const uint8_t *block, int first) {
    const uint8_t *codes = block + SCALE_BYTES;
    if (type == LOWGEMM_Q8_0) return spread_bytes(codes + first, KV_BLOCK);
    if (type != LOWGEMM_Q4_0)
        return (vint)((vwords)narrow_to_words(load_codes(type, block, first),
                                              load_codes(type, block, first + LANES))
                      << (15 - __builtin_ctz((unsigned)block_form(type).span)));
    const vint pairs = spread_bytes(codes + first % NIBBLE_BYTES, NIBBLE_BYTES) ^ 0x88008800;
    if (LANES == 16) return pairs << 2 * (~lane_numbers() & 2) & 0xf000f000;
    return pairs << (first < NIBBLE_BYTES ? 4 : 0) & 0xf000f000;
}

INLINE vfloat splat_f16(const uint8_t *from) {
    const vwords copies = (vwords){0} + (uint16_t)load_raw(from, 0, SCALE_BYTES);
    return load_f16(&copies);
}

INLINE void widen_row(lowgemm_type type, const uint8_t *row, size_t size, vfloat *to) {
    if (!is_quantized(type)) {
        for (size_t i = 0; i < size; i += LANES) *to++ = load_elements(type, row, i);
        return;
    }
    for (size_t i = 0; i < size; i += KV_BLOCK, row += cell_bytes(type, KV_BLOCK)) {
        const vfloat scale = splat_f16(row);
        const vfloat minimum =
            block_form(type).has_minimum ? splat_f16(row + SCALE_BYTES) : splat(0);
        UNROLLED(v, KV_BLOCK / LANES)
            *to++ = multiply_add(to_float(load_codes(type, row, v * LANES)), scale, minimum);
    }
}

#endif
