/* Reduces LANES vectors at once, each to one lane of the result. That takes three instructions for
 * each, and leaves what follows to be done once for them all. */
#ifndef LOWGEMM_FOLD_H
#define LOWGEMM_FOLD_H

#include "kernels/loops/groups.h"
#include "primitives.h"

/* Lane j meets lane j + LANES / 2, and so on in halves. */
INLINE vint fold_each(Fold fold, const vint vectors[LANES]) {
    vint four[4];
    UNROLLED(i, 4) {
        vint v[LANES / 4];
        UNROLLED(piece, LANES / 4) v[piece] = vectors[4 * piece + i];
#if LANES > 4
        UNROLLED(round, LANES / 8)
            UNROLLED(j, LANES / 8 >> round)
                v[j] = fold_two(fold, pick_pieces(v[2 * j], v[2 * j + 1], LANES >> round, 0),
                                pick_pieces(v[2 * j], v[2 * j + 1], LANES >> round, 1));
#endif
        four[i] = v[0];
    }
    return fold_pieces(fold, four);
}

/* Begins that for a sum of 16 lanes, which then has the same order at every width. */
INLINE vint fold_sixteen(const vfloat v[SUM_LANES / LANES]) {
#if LANES == 4
    return (vint)((v[0] + v[2]) + (v[1] + v[3]));
#elif LANES == 8
    return (vint)(v[0] + v[1]);
#else
    return (vint)v[0];
#endif
}

#endif
