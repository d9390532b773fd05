/* The exponential of kernels/attention.h, which the experts' activations use too. */
#ifndef LOWGEMM_EXPONENTIAL_H
#define LOWGEMM_EXPONENTIAL_H

#include "primitives.h"

enum { MOST_EXPONENTIALS = 4 };

/* e^x = power * (1 + part). Several go step by step, since a core looks too little ahead to overlap
 * such long chains by itself. */
INLINE void polynomial_parts(int count, const vfloat *x, vfloat *powers, vfloat *parts) {
    vfloat fractions[MOST_EXPONENTIALS];
    UNROLLED(i, count) powers[i] = multiply_add(x[i], splat(LOG2_E), splat(EXP_SHIFT));
    UNROLLED(i, count) fractions[i] = multiply_add(x[i], splat(LOG2_E), EXP_SHIFT - powers[i]);
    UNROLLED(i, count) parts[i] = splat(EXP_TERMS[0]);
    UNROLLED(term, EXP_TERM_COUNT - 1)
        UNROLLED(i, count)
            parts[i] = multiply_add(parts[i], fractions[i], splat(EXP_TERMS[term + 1]));
    UNROLLED(i, count) parts[i] *= fractions[i];
    UNROLLED(i, count) powers[i] = (vfloat)((vint)powers[i] << 23);
}

INLINE void exponentiate(int count, vfloat *x) {
    vfloat powers[MOST_EXPONENTIALS], parts[MOST_EXPONENTIALS];
    polynomial_parts(count, x, powers, parts);
    UNROLLED(i, count)
        x[i] = (vfloat)(~(vint)(x[i] < EXP_FLOOR) &
                        (vint)multiply_add(parts[i], powers[i], powers[i]));
}

INLINE vfloat exponential(vfloat x) {
    exponentiate(1, &x);
    return x;
}

#endif
