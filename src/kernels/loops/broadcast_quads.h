/* add_slab_quads() for the tiers that broadcast each quad of activations. */
#ifndef LOWGEMM_BROADCAST_QUADS_H
#define LOWGEMM_BROADCAST_QUADS_H

#include "kernels/arithmetic.h"

INLINE void add_crossed_quad(Shape shape, const vint (*values)[PANEL_VECTORS], Codes x, int quad,
                             IntTile sums) {
    vint w[2][MAX_TILE_VECTORS];
    TILE(half, v, ((Shape){2, shape.vectors})) {
        w[half][v] = values[2 * quad + half][v];
        KEEP(w[half][v]);
    }
    UNROLLED(r, shape.rows) {
        const vwords even = (vwords)splat_quad(WORDS, x.codes + r * x.row_bytes, quad);
        const vwords odd = (vwords)splat_quad(WORDS, x.codes + r * x.row_bytes + SPAN, quad);
        UNROLLED(v, shape.vectors)
            sums[r][v] = add_word_products(sums[r][v], (vint)(even + (vwords)w[1][v]),
                                           (vint)(odd + (vwords)w[0][v]));
    }
}

INLINE void add_slab_quads(Kind kind, Shape shape, const vint (*values)[PANEL_VECTORS], Codes x,
                           int first, int count, IntTile sums) {
    const int halves = value_halves(kind.form);
    if (is_crossed(kind)) {
        UNROLLED(i, count) add_crossed_quad(shape, values, x, first + i, sums);
        return;
    }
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
