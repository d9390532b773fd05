/* What the files of the scalar reference share. */
#ifndef LOWGEMM_SCALAR_H
#define LOWGEMM_SCALAR_H

#include "kernels/contract.h"

#include <math.h>

#ifdef __MINGW32__
/* MinGW's fmaf rounds twice. Rounding the double sum to odd makes the last rounding right. */
static inline float exact_fmaf(float a, float b, float c) {
    double product = (double)a * b, sum = product + c;
    double from_c = sum - product, lost = (product - (sum - from_c)) + (c - from_c);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if (isfinite(sum) && lost != 0) bits = (bits - ((lost < 0) != (sum < 0))) | 1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}
#define fmaf exact_fmaf
#endif

static inline float multiply_add(bool fused, float a, float b, float c) {
    return fused ? fmaf(a, b, c) : a * b + c;
}

/* e^x = power * (1 + the result). */
static inline float polynomial_part(bool fused, float x, float *power) {
    const float shifted = multiply_add(fused, x, LOG2_E, EXP_SHIFT);
    const float fraction = multiply_add(fused, x, LOG2_E, EXP_SHIFT - shifted);
    float sum = EXP_TERMS[0];
    for (int i = 1; i < EXP_TERM_COUNT; i++) sum = multiply_add(fused, sum, fraction, EXP_TERMS[i]);
    *power = float_from_bits(bits_of_float(shifted) << 23);
    return sum * fraction;
}

static inline float exponential(bool fused, float x) {
    if (x < EXP_FLOOR) return 0;
    float power;
    const float part = polynomial_part(fused, x, &power);
    return multiply_add(fused, part, power, power);
}

#define SCALAR_KERNEL(label, mode, function)                                                       \
    {                                                                                              \
        .name = label, .compute = mode, .tile_rows = 1, .tile_columns = STRIP,                     \
        .task_columns = STRIP, .run = function                                                     \
    }

void lowgemm_scalar_write_codes(const Decoded columns[STRIP], int bits, size_t chunks,
                                uint8_t *lines);
void lowgemm_scalar_prepare(const RowJob *job);
Activate lowgemm_activate_unfused, lowgemm_activate_fused;

#endif
