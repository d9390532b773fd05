/* add_slab_quads() for the tiers that broadcast each quad of activations. */
#ifndef LOWGEMM_BROADCAST_QUADS_H
#define LOWGEMM_BROADCAST_QUADS_H

#include "kernels/arithmetic.h"

INLINE void add_slab_quads(Kind kind, Shape shape, const vint (*values)[PANEL_VECTORS], Codes x,
                           int first, int count, IntTile sums) {
    const int halves = value_halves(kind.form);
    UNROLLED(i, count)
        UNROLLED(half, halves) {
            vint w[MAX_TILE_VECTORS];
            UNROLLED(v, shape.vectors) {
                w[v] = values[(first + i) * halves + half][v];
                if (shape.rows > 1) KEEP(w[v]); /* or each row loads it again */
            }
            UNROLLED(r, shape.rows) {
                vint quad =
                    splat_quad(kind.form, x.codes + r * x.row_bytes + half * SPAN, first + i);
                UNROLLED(v, shape.vectors) sums[r][v] = add_products(kind, sums[r][v], w[v], quad);
            }
        }
}

#endif
