/* The microkernels: one plain function for each kind of arithmetic, which runs a whole column of
 * tiles over a slab. A tier compiles only those that its slab_kind() asks for. */
#ifndef LOWGEMM_MICROKERNELS_H
#define LOWGEMM_MICROKERNELS_H

#include "kernels/kinds.h"
#include "kernels/loops/blocks.h"
#include "kernels/loops/slab.h"

/* Adds the `step`th step_k() of the span to `dots`. */
INLINE void add_slab_step(Kind kind, Shape shape, const Slab *slab, const Int8Span *x, Codes codes,
                          size_t step, IntTile dots) {
    const int quads = step_k(kind) / 4, halves = value_halves(kind.form);
    const vint(*values)[PANEL_VECTORS] = slab->values + step * (size_t)(quads * halves);
    codes.codes += step * (size_t)step_k(kind);
    if (!kind.run) {
        add_slab_quads(kind, shape, values, codes, 0, quads, dots);
        return;
    }
    UNROLLED(run, step_k(kind) / kind.run) {
        const size_t sub = sub_block_of_run(kind, step, run);
        IntTile sums;
        start_runs(kind, shape, x, sub, sums);
        add_slab_quads(kind, shape, values, codes, run * kind.run / 4, kind.run / 4, sums);
        UNROLLED(v, shape.vectors) {
            vint multiplier =
                kind.sub_block ? slab->multipliers[sub][v] : multiplier_of(kind, splat_int(1));
            UNROLLED(r, shape.rows) dots[r][v] = add_run(kind, dots[r][v], sums[r][v], multiplier);
        }
    }
}

INLINE void add_slab_block(Kind kind, Shape shape, const Slab *slab, const Int8Span *x,
                           size_t block, IntTile dots, Totals totals) {
    IntTile sides;
    if (has_sides(kind)) {
        clear_tile(shape, sides);
        UNROLLED(pair, SPAN / kind.sub_block / 2)
            add_side_pair(kind, shape, slab->side_pairs[pair], x, (size_t)pair, sides);
    }
    BlockNumbers numbers;
    UNROLLED(v, shape.vectors) {
        numbers.scales[v] = slab->scales[block][v];
        numbers.offsets[v] = slab->offsets[block][v];
    }
    add_block(kind, shape, x, block, dots, sides, &numbers, totals);
}

/* Totals stay in registers over a span where there is room beside the sums and the operands. */
INLINE bool holds_totals(Kind kind, Shape shape) {
    const int tiles = kind.run && kind.run != kind.block ? 3 : 2;
    return !kind.sub_block && (tiles * shape.rows + 1) * shape.vectors + 3 <= REGISTERS;
}

INLINE void multiply_tiles(Kind kind, Shape shape, Pass *pass, const Slab *slab) {
    const size_t k = kind.sub_block ? SPAN : shape_of_span(pass->layout, pass->span)->k;
    const size_t block_k = (size_t)(kind.block ? kind.block : pass->layout->encoding.block);
    const size_t steps = k / (size_t)step_k(kind), block_steps = block_k / (size_t)step_k(kind);
    const size_t stride = pass->totals_stride;
    const Int8Span *x = pass->prepared, *end = x + pass->rows;
    Lookahead ahead = pass->ahead;
    for (float *totals = pass->totals; x < end; x += shape.rows, totals += shape.rows * stride) {
        SplitRow split[TILE_ROWS];
        const Codes codes = codes_of(kind.form, shape.rows, x, split);
        FloatTile held;
        fetch_next_rows(pass, shape.rows);
        if (holds_totals(kind, shape)) load_totals(shape, shape.vectors, totals, stride, held);
        size_t step = 0, block = 0;
        do {
            const size_t last = smaller(step + block_steps, steps);
            IntTile dots;
            TILE(r, v, shape)
            dots[r][v] = kind.form == SIGNED_BYTES ? slab->starts[block][v] : splat_int(0);
            do {
                look_ahead(&ahead, shape.vectors, 3);
                add_slab_step(kind, shape, slab, x, codes, step++, dots);
            } while (kind.block != step_k(kind) && step < last);
            add_slab_block(kind, shape, slab, x, block++, dots,
                           (Totals){holds_totals(kind, shape), held, totals, stride});
        } while (!kind.sub_block && step < steps);
        if (holds_totals(kind, shape)) store_totals(shape, shape.vectors, totals, stride, held);
    }
}

/* Where a panel is two strips, an odd last strip gets a tile of its own width. */
INLINE void microkernel(Kind kind, Pass *pass, const Slab *slab) {
    const int rows = kind.run && kind.run != kind.block ? RUN_TILE_ROWS : TILE_ROWS;
    if (PANEL_VECTORS * LANES == STRIP || pass->vectors == PANEL_VECTORS)
        multiply_tiles(kind, (Shape){rows, PANEL_VECTORS}, pass, slab);
    else
        multiply_tiles(kind, (Shape){rows, VECTORS_PER_STRIP}, pass, slab);
}
_Static_assert(ROW_STEP % TILE_ROWS == 0 && ROW_STEP % RUN_TILE_ROWS == 0,
               "tiles must fill a step of rows");
_Static_assert((int)RUN_TILE_ROWS <= TILE_ROWS, "no tile may be taller than TILE_ROWS");

#define DEFINE_MICROKERNEL(name, ...)                                                              \
    static void multiply_##name(Pass *pass, const Slab *slab) {                                    \
        microkernel((Kind){__VA_ARGS__}, pass, slab);                                              \
    }
FOR_EACH_KIND(DEFINE_MICROKERNEL)

INLINE bool same_kind(Kind a, Kind b) {
    return a.form == b.form && a.block == b.block && a.sub_block == b.sub_block && a.run == b.run &&
           a.correction == b.correction;
}

/* This folds to one address. `lowgemm check` reaches every class, and so any kind that is missing.
 */
INLINE Microkernel *microkernel_of(Kind kind) {
#define RETURN_IF_SAME(name, ...)                                                                  \
    if (same_kind(kind, (Kind){__VA_ARGS__})) return multiply_##name;
    FOR_EACH_KIND(RETURN_IF_SAME)
    return NULL;
}

#endif
