/* Loads vectors of fp32, fp16 or bf16 numbers: along a row, or across LANES rows. */
#ifndef LOWGEMM_LOAD_NUMBERS_H
#define LOWGEMM_LOAD_NUMBERS_H

#include "primitives.h"

INLINE vfloat load_numbers(const void *numbers, size_t index, lowgemm_type type) {
    const uint8_t *bytes = numbers;
    if (type == LOWGEMM_F32) return load_float(bytes + 4 * index);
    return type == LOWGEMM_F16 ? load_f16(bytes + 2 * index)
                               : (vfloat)(load_u16(bytes + 2 * index) << 16);
}

/* Within each piece of 128 bits. */
INLINE void transpose_pieces(vint four[4]) {
    vint zipped[4];
    UNROLLED(i, 4) zipped[i] = zip_lanes(four[i / 2], four[i / 2 + 2], i % 2);
    UNROLLED(i, 4) four[i] = zip_lanes(zipped[i / 2], zipped[i / 2 + 2], i % 2);
}

/* Sixteen bytes from each of LANES rows: transposed[i] holds every row's 32-bit word i. */
INLINE void transpose_lanes(const uint8_t *at, const size_t *offsets, vint transposed[4]) {
    UNROLLED(i, 4) transposed[i] = load_pieces(at, offsets + i, 4);
    transpose_pieces(transposed);
}

/* Likewise four fp16 numbers from each, as floats. */
INLINE void transpose_f16_lanes(const uint8_t *at, const size_t *offsets, vint transposed[4]) {
#if LANES == 4
    UNROLLED(i, 4) transposed[i] = (vint)load_f16(at + offsets[i]);
#else
    UNROLLED(i, 4) transposed[i] = (vint)load_f16_pieces(at, offsets + i, 4);
#endif
    transpose_pieces(transposed);
}

#endif
