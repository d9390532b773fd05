/* The two ways in which formats pack small codes into bytes. Constant arguments let the compiler
 * vectorize these for the baseline instruction set. */
#ifndef LOWGEMM_FIELDS_H
#define LOWGEMM_FIELDS_H

#include "kernels/layout.h"

/* Neighbouring codes share a byte, the first in the lowest bits. Writes whole bytes' worth. */
INLINE void split_bytes(const uint8_t *restrict bytes, int bits, size_t count,
                        uint8_t *restrict codes) {
    for (size_t i = 0; i < count; i++) {
        codes[2 * i] = bytes[i] & (uint8_t)((1U << bits) - 1);
        codes[2 * i + 1] = (uint8_t)(bytes[i] >> bits);
    }
}

INLINE void unpack_some_adjacent(const uint8_t *bytes, size_t bits, size_t count, uint8_t *codes) {
    if (bits == 2) {
        uint8_t pairs[SPAN / 2];
        split_bytes(bytes, 4, divide_up(count, 4), pairs);
        split_bytes(pairs, 2, 2 * divide_up(count, 4), codes);
    } else if (bits == 4) {
        split_bytes(bytes, 4, divide_up(count, 2), codes);
    } else {
        memcpy(codes, bytes, count);
    }
}

/* A whole span gets loops of a known length. */
INLINE void unpack_adjacent(const uint8_t *bytes, size_t bits, size_t count, uint8_t *codes) {
    if (count == SPAN)
        unpack_some_adjacent(bytes, bits, SPAN, codes);
    else
        unpack_some_adjacent(bytes, bits, count, codes);
}

/* Groups of `width` bytes: their lowest fields are the first `width` codes, and so on upwards.
 * With `shift` above 0 the fields become higher bits of codes that are already there. */
INLINE void unpack_layers(const uint8_t *restrict bytes, size_t bits, size_t width, size_t count,
                          int shift, uint8_t *restrict codes) {
    uint64_t mask = 0x0101010101010101U * ((1U << bits) - 1);
    for (size_t group = 0; group < count; group += width * 8 / bits, bytes += width)
        for (size_t layer = 0; layer < 8 / bits; layer++)
            for (size_t i = 0; i < width; i += 8) {
                uint64_t fields, low = 0;
                memcpy(&fields, bytes + i, 8);
                if (shift) memcpy(&low, codes + group + layer * width + i, 8);
                low |= (fields >> (layer * bits) & mask) << shift;
                memcpy(codes + group + layer * width + i, &low, 8);
            }
}

/* The ways back, into bytes that start out as zeros. */
static inline void add_field(uint8_t *fields, size_t index, size_t bits, uint32_t value) {
    fields[index * bits / 8] |= (uint8_t)((value & ((1U << bits) - 1)) << (index * bits % 8));
}

INLINE void pack_layers(const uint8_t *restrict codes, size_t bits, size_t width, size_t count,
                        int shift, uint8_t *restrict bytes) {
    for (size_t group = 0; group < count; group += width * 8 / bits, bytes += width)
        for (size_t layer = 0; layer < 8 / bits; layer++)
            for (size_t i = 0; i < width; i++)
                add_field(bytes + i, layer, bits, codes[group + layer * width + i] >> shift);
}

/* Packing reads a strip's 16 rows in turn, which the hardware does not foresee. This asks for the
 * same bytes of the next strip. */
INLINE void prefetch_next_strip(const uint8_t *bytes, size_t count, size_t row_bytes) {
    for (size_t at = 0; at < count; at += LINE) PREFETCH_TO_L2(bytes + STRIP * row_bytes + at);
}

/* Two's complement codes become unsigned ones with a zero point in the middle. */
static inline void flip_signs(uint8_t *codes, size_t bits, size_t count) {
    for (size_t k = 0; k < count; k++) codes[k] ^= (uint8_t)(1U << (bits - 1));
}

#endif
