/* Sums and maxima over the groups of a span's activations. */
#ifndef LOWGEMM_GROUPS_H
#define LOWGEMM_GROUPS_H

#include "kernels/arithmetic.h"

typedef enum { INT_SUM, WORD_SUM, FLOAT_SUM, INT_MAXIMUM, WORD_MAXIMUM, FLOAT_MAXIMUM } Fold;

INLINE vint fold_two(Fold fold, vint a, vint b) {
    switch (fold) {
    case INT_SUM: return a + b;
    case WORD_SUM: return (vint)((vwords)a + (vwords)b);
    case FLOAT_SUM: return (vint)((vfloat)a + (vfloat)b);
    case INT_MAXIMUM: return larger_int(a, b);
    case WORD_MAXIMUM: return larger_words(a, b);
    default: return (vint)larger_float((vfloat)a, (vfloat)b);
    }
}

/* In each piece of four lanes, lane i gets what that piece of vector i comes to. */
INLINE vint fold_pieces(Fold fold, const vint four[4]) {
    vint two[2];
    UNROLLED(i, 2)
        two[i] =
            fold_two(fold, zip_lanes(four[i], four[i + 2], 0), zip_lanes(four[i], four[i + 2], 1));
    return fold_two(fold, zip_lanes(two[0], two[1], 0), zip_lanes(two[0], two[1], 1));
}

/* The first lane gets what they all come to. */
INLINE vint fold_all(Fold fold, vint v) {
#if LANES > 4
    UNROLLED(round, LANES / 8) v = fold_two(fold, v, pick_pieces(v, v, LANES >> round, 1));
#endif
    UNROLLED(round, 2) v = fold_two(fold, zip_lanes(v, v, 0), zip_lanes(v, v, 1));
    return v;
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

/* Reduces `count` vectors over `rounds` rounds, each of which combines neighbouring lanes. The
 * first two stay within pieces if they can, since shuffles across those are slower. The results
 * also remain at the start of `partial`. */
INLINE PerGroup fold_lanes(Fold fold, vint *partial, int count, int rounds) {
    const int fours = rounds >= 2 ? count / 4 : 0, first = fours ? 2 : 0;
    UNROLLED(i, fours) partial[i] = join_pieces(fold_pieces(fold, partial + 4 * i));
    UNROLLED(round, rounds - first) {
        const int left = count >> (first + round);
        UNROLLED(i, left / 2 + (left < 2)) {
            vint a = partial[2 * i], b = partial[2 * i + (left > 1)];
            partial[i] = fold_two(fold, alternate_lanes(a, b, 0), alternate_lanes(a, b, 1));
        }
    }
    const int left = count >> rounds;
    PerGroup results;
    UNROLLED(i, left + !left) results.vectors[i] = partial[i];
    return results;
}

#endif
