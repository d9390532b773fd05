/* Feeds the integer tile for many rows: weights are unpacked once, into slabs. */
#ifndef LOWGEMM_INT8_PASS_H
#define LOWGEMM_INT8_PASS_H

#include "kernels/loops/int8_tile.h"

/* Unpacks into the form that the tier's add_dot() takes. */
INLINE void unpack_for_tile(const Class *c, const SpanInfo *info, Packed w, Slab *slab) {
    unpack_numbers(c, info, w, slab);
    for (size_t chunk = 0; chunk < info->shape.k / 32; chunk++) {
        vint values[8], *to = slab->values + 8 * chunk;
        UNROLLED(quad, 8) values[quad] = packed_values(c, info, w, chunk, quad);
        UNROLLED(quad, 8)
            UNROLLED(half, halves_of(c)) {
                vwords arranged = (vwords)arranged_half(c, values[quad], half);
                if (splits_bytes(c) && c->sub_block)
                    arranged *=
                        (vwords)twice_in_lane(slab->sub_scales[sub_block_at(c, chunk, quad)]);
                to[quad + half * SPAN / 4] = (vint)arranged;
            }
    }
    for (size_t sub = 0; sub < sub_blocks_of(c); sub++)
        slab->sub_scales[sub] = multiplier_of(c, slab->sub_scales[sub]);
#ifdef REPLACES_SLAB_QUADS
    pair_slab_quads(info->shape.k, slab);
#endif
}

/* Runs whole tiles from row `first` on, and returns the first row that is left. */
INLINE size_t run_tiles(Tile t, Pass *pass, const Slab *slabs, float *totals, size_t first) {
    _Alignas(LINE) int8_t derived[DERIVED_BYTES];
    Operands o = {.info = span_info(t.c, pass->layout, pass->span),
                  .derived = derived,
                  .slabs = slabs,
                  .ahead = pass->ahead,
                  .totals_stride = pass->totals_stride};
    const size_t rows = pass->rows;
    for (; first + (size_t)t.shape.rows <= rows; first += (size_t)t.shape.rows) {
        FloatTile tile;
        o.x = (const Int8Span *)pass->prepared + first;
        o.totals = totals + first * o.totals_stride;
        fetch_next_rows(pass, t.shape.rows);
        add_span(t, &o, tile);
    }
    pass->ahead = o.ahead;
    return first;
}

INLINE void int8_pass(const Class *c, Pass *pass) {
    const Shape shape = {INT8_ROWS, INT8_VECTORS};
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    Slab slabs[INT8_VECTORS];
    for (int v = 0; v < pass->vectors; v++) unpack_for_tile(c, &info, pass->weights[v], &slabs[v]);
    if (pass->vectors == shape.vectors) {
        size_t left = run_tiles((Tile){c, shape, false}, pass, slabs, pass->totals, 0);
        if (left < pass->rows && INT8_ROWS > 1)
            run_tiles((Tile){c, {1, shape.vectors}, false}, pass, slabs, pass->totals, left);
    } else {
        for (int v = 0; v < pass->vectors; v++) {
            float *totals = pass->totals + (size_t)v * LANES;
            size_t left = run_tiles((Tile){c, {4, 1}, false}, pass, &slabs[v], totals, 0);
            run_tiles((Tile){c, {1, 1}, false}, pass, &slabs[v], totals, left);
        }
    }
}

#endif
