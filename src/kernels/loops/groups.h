/* Sums and maxima over the groups of a span's activations. */
#ifndef LOWGEMM_GROUPS_H
#define LOWGEMM_GROUPS_H

#include "kernels/arithmetic.h"

INLINE vint combine(bool maximum, vint a, vint b) {
    return maximum ? larger_int(a, b) : a + b;
}

/* One number for each of a span's groups of 16 or 32 k. */
typedef union {
    vint vectors[MAX_BLOCKS / LANES];
    uint32_t ints[MAX_BLOCKS];
    float floats[MAX_BLOCKS];
} PerGroup;

INLINE int vectors_for(int group) {
    return (SPAN / group + LANES - 1) / LANES;
}

/* Reduces `count` vectors over `rounds` rounds, each of which combines neighbouring lanes. */
INLINE PerGroup fold_lanes(bool maximum, vint *partial, int count, int rounds) {
    UNROLLED(round, rounds) {
        const int left = count >> round;
        UNROLLED(i, left / 2 + (left < 2)) {
            vint a = partial[2 * i], b = partial[2 * i + (left > 1)];
            partial[i] = combine(maximum, alternate_lanes(a, b, 0), alternate_lanes(a, b, 1));
        }
    }
    const int left = count >> rounds;
    PerGroup results;
    UNROLLED(i, left + !left) results.vectors[i] = partial[i];
    return results;
}

#endif
