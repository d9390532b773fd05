/* The exponential of kernels/attention.h, which the experts' activations use too. */
#ifndef LOWGEMM_EXPONENTIAL_H
#define LOWGEMM_EXPONENTIAL_H

#include "primitives.h"

/* e^x = power * (1 + the result). */
INLINE vfloat polynomial_part(vfloat x, vfloat *power) {
    const vfloat shifted = multiply_add(x, splat(LOG2_E), splat(EXP_SHIFT));
    const vfloat fraction = multiply_add(x, splat(LOG2_E), EXP_SHIFT - shifted);
    vfloat sum = splat(EXP_TERMS[0]);
    UNROLLED(i, EXP_TERM_COUNT - 1) sum = multiply_add(sum, fraction, splat(EXP_TERMS[i + 1]));
    *power = (vfloat)((vint)shifted << 23);
    return sum * fraction;
}

INLINE vfloat exponential(vfloat x) {
    vfloat power;
    const vfloat part = polynomial_part(x, &power);
    return (vfloat)(~(vint)(x < EXP_FLOOR) & (vint)multiply_add(part, power, power));
}

#endif
