/* The two ways in which formats pack small codes into bytes. Constant arguments let the compiler
 * vectorize these for the baseline instruction set. */
#ifndef LOWGEMM_FIELDS_H
#define LOWGEMM_FIELDS_H

#include "kernels/layout.h"

/* Neighbouring codes share a byte, the first in the lowest bits. Writes whole bytes' worth. */
INLINE void unpack_adjacent_of(const uint8_t *restrict bytes, size_t bits, size_t count,
                               uint8_t *restrict codes) {
    size_t per_byte = 8 / bits;
    for (size_t i = 0; i < divide_up(count, per_byte); i++)
        for (size_t j = 0; j < per_byte; j++)
            codes[i * per_byte + j] = (uint8_t)(bytes[i] >> (j * bits) & ((1U << bits) - 1));
}

static inline void unpack_adjacent(const uint8_t *bytes, size_t bits, size_t count,
                                   uint8_t *codes) {
    if (bits == 2)
        unpack_adjacent_of(bytes, 2, count, codes);
    else if (bits == 4)
        unpack_adjacent_of(bytes, 4, count, codes);
    else
        memcpy(codes, bytes, count);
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

/* Two's complement codes become unsigned ones with a zero point in the middle. */
static inline void flip_signs(uint8_t *codes, size_t bits, size_t count) {
    for (size_t k = 0; k < count; k++) codes[k] ^= (uint8_t)(1U << (bits - 1));
}

#endif
