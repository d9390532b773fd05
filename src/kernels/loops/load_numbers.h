/* Loads a vector of fp32, fp16 or bf16 numbers as floats. */
#ifndef LOWGEMM_LOAD_NUMBERS_H
#define LOWGEMM_LOAD_NUMBERS_H

#include "primitives.h"

INLINE vfloat load_numbers(const void *numbers, size_t index, lowgemm_type type) {
    const uint8_t *bytes = numbers;
    if (type == LOWGEMM_F32) return load_float(bytes + 4 * index);
    return type == LOWGEMM_F16 ? load_f16(bytes + 2 * index)
                               : (vfloat)(load_u16(bytes + 2 * index) << 16);
}

#endif
