/* The elements of attention's cache, one by one. */
#ifndef LOWGEMM_SCALAR_CACHE_H
#define LOWGEMM_SCALAR_CACHE_H

#include "kernels/scalar/scalar.h"

static inline int code_of(lowgemm_type type, const uint8_t *block, size_t index) {
    if (type == LOWGEMM_Q8_0) return (block[SCALE_BYTES + index] ^ 128) - 128;
    const uint8_t *nibbles = block + cell_bytes(type, KV_BLOCK) - NIBBLE_BYTES;
    int code = nibbles[index % NIBBLE_BYTES] >> index / NIBBLE_BYTES * 4 & 15;
    if (type == LOWGEMM_IQ4_NL) return IQ4_VALUES[code] - 128;
    const BlockForm form = block_form(type);
    if (form.bits == 5) code |= (int)(load_raw(nibbles - 4, 0, 4) >> index & 1) << 4;
    return form.has_minimum ? code : code - form.span;
}

static inline float minimum_of(lowgemm_type type, const uint8_t *block) {
    return block_form(type).has_minimum ? load_number(block, 1, LOWGEMM_F16) : 0;
}

/* fp8's bits lie in an fp16 as a number that is 256 times smaller. */
static inline float float_from_f8(uint32_t bits) {
    if ((bits & 0x7f) == 0x7f) return NAN;
    return 256 * float_from_raw((bits & 0x80) << 8 | (bits & 0x7f) << 7, LOWGEMM_F16);
}

static inline float element_of(lowgemm_type type, const uint8_t *row, size_t index) {
    if (type == LOWGEMM_F8_E4M3) return float_from_f8(row[index]);
    if (!is_quantized(type)) return load_number(row, index, type);
    const uint8_t *block = row + cell_bytes(type, index - index % KV_BLOCK);
    return (float)code_of(type, block, index % KV_BLOCK) * load_number(block, 0, LOWGEMM_F16) +
           minimum_of(type, block);
}

static inline const uint8_t *cell_of(const Cells *cells, size_t key) {
    return cells->base + cells->offsets[key];
}

static inline bool sees(const Sheet *sheet, size_t row, size_t key) {
    return sheet->visibilities[row].visible >> key & 1;
}

/* Turns a row's products with the keys into its weights, and returns its rescale. */
float lowgemm_scalar_softmax(bool fused, const Sheet *sheet, size_t row, float p[SHEET]);

#endif
