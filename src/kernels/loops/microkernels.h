/* The microkernels: one plain function for each kind of arithmetic, which runs a whole column of
 * tiles over a slab. A tier compiles only those that its slab_kind() asks for. */
#ifndef LOWGEMM_MICROKERNELS_H
#define LOWGEMM_MICROKERNELS_H

#include "kernels/kinds.h"
#include "kernels/loops/blocks.h"
#include "kernels/loops/groups.h"
#include "kernels/loops/slab.h"

/* Loads a vector for each column once, or compilers load it again for each row. */
INLINE void load_once(Shape shape, const vint *from, vint *to) {
    UNROLLED(v, shape.vectors) {
        to[v] = from[v];
        KEEP(to[v]);
    }
}

INLINE void start_from(Shape shape, const vint *starts, IntTile sums) {
    load_once(shape, starts, sums[0]);
    TILE(r, v, shape) sums[r][v] = sums[0][v];
}

/* What each step of a row adds to a crossed sum on its own. */
INLINE PerGroup own_products(Kind kind, const SplitRow *row) {
    enum { VECTORS = SPAN / sizeof(vint) };
    vint quads[VECTORS];
    UNROLLED(i, VECTORS)
        quads[i] = add_word_products(splat_int(0), load_int(row->halves[0] + i * sizeof(vint)),
                                     load_int(row->halves[1] + i * sizeof(vint)));
    return fold_lanes(INT_SUM, quads, VECTORS, __builtin_ctz((unsigned)step_k(kind) / 4));
}

INLINE void take_own_products(Kind kind, Shape shape, const PerGroup *own, Range steps,
                              IntTile sums) {
    UNROLLED(r, shape.rows) {
        uint32_t excess = own[r].ints[steps.first];
        for (size_t i = steps.first + 1; kind.block == LONG_BLOCK && i < steps.end; i++)
            excess += own[r].ints[i];
        UNROLLED(v, shape.vectors) sums[r][v] -= excess;
    }
}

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
        if (SHORT_RUNS)
            start_from(shape, slab->starts[sub], sums);
        else
            start_runs(kind, shape, x, sub, sums);
        add_slab_quads(kind, shape, values, codes, run * kind.run / 4, kind.run / 4, sums);
        UNROLLED(v, shape.vectors) {
            vint multiplier =
                kind.sub_block ? slab->multipliers[sub][v] : multiplier_of(kind, splat_int(1));
            UNROLLED(r, shape.rows) dots[r][v] = add_run(kind, dots[r][v], sums[r][v], multiplier);
        }
    }
}

/* Whether no run of this tile can leave int16. Only activations that are all about as large as
 * their largest fail this. */
INLINE bool has_short_runs(Kind kind, int rows, const Slab *slab, const Int8Span *x) {
    if (!SHORT_RUNS || !kind.run) return false;
    size_t reach = 0;
    UNROLLED(r, rows) reach = larger(reach, kind.run == 16 ? x[r].reach_of_16 : x[r].reach_of_32);
    return reach <= slab->short_reach;
}

/* Of each of the next slab's strips. More than a few prefetches in a row stall. */
INLINE int lines_a_step(Shape shape) {
    return shape.vectors > 2 * VECTORS_PER_STRIP ? 1 : 3;
}

/* Steps [first, end), which are one block. */
INLINE void add_slab_steps(Kind kind, Shape shape, const Slab *slab, const Int8Span *x, Codes codes,
                           size_t first, size_t end, Lookahead *ahead, IntTile dots) {
    do {
        look_ahead(ahead, shape.vectors * (is_crossed(kind) ? MOST_SLABS : 1), lines_a_step(shape));
        if (lines_a_step(shape) == 1 && ahead->hurried) look_ahead(ahead, shape.vectors, 2);
        add_slab_step(kind, shape, slab, x, codes, first++, dots);
    } while (kind.block != step_k(kind) && first < end);
}

INLINE void sum_sides(Kind kind, Shape shape, const Slab *slab, const Int8Span *x, IntTile sides) {
    clear_tile(shape, sides);
    UNROLLED(pair, SPAN / kind.sub_block / 2) {
        vint pairs[MAX_TILE_VECTORS];
        load_once(shape, slab->side_pairs[pair], pairs);
        add_side_pair(kind, shape, pairs, x, (size_t)pair, sides);
    }
}

/* Sub-minimums are added as a second block, whose sums can then have the first one's registers. */
INLINE void add_slab_block(Kind kind, Shape shape, const Slab *slab, const Int8Span *x,
                           size_t block, IntTile dots, Totals totals) {
    const bool minimums = kind.correction == LESS_SUB_MINIMUM;
    if (minimums) kind.correction = NOTHING;
    IntTile sides;
    if (has_sides(kind)) sum_sides(kind, shape, slab, x, sides);
    BlockNumbers numbers;
    UNROLLED(v, shape.vectors) {
        numbers.scales[v] = slab->scales[block][v];
        if (shape.vectors * LANES == 64) KEEP(numbers.scales[v]); /* or each row loads it again */
        numbers.offsets[v] = slab->offsets[block][v];
    }
    add_block(kind, shape, x, block, dots, sides, &numbers, totals);
    if (!minimums) return;
    FORGET_MEMORY();
    sum_sides(kind, shape, slab, x, sides);
    UNROLLED(v, shape.vectors) numbers.scales[v] = -slab->offsets[block][v];
    add_block(kind, shape, x, block, sides, sides, &numbers, totals);
}

/* Totals stay in registers over a span where there is room beside the sums and the operands. */
INLINE bool holds_totals(Kind kind, Shape shape) {
    const int tiles = kind.run && kind.run != kind.block ? 3 : 2;
    return !kind.sub_block && (tiles * shape.rows + 1) * shape.vectors + 3 <= REGISTERS;
}

/* A tile's rows over one span. */
typedef struct {
    const Int8Span *x;
    Codes codes;
    const PerGroup *own; /* for a crossed kind */
    size_t steps, block_steps;
} TileRows;

INLINE void multiply_tile(Kind kind, Shape shape, const Slab *slab, TileRows rows, float *totals,
                          size_t stride, Lookahead *ahead) {
    const Int8Span *x = rows.x;
    Kind short_kind = kind;
    short_kind.short_runs = true;
    FloatTile held;
    if (holds_totals(kind, shape)) load_totals(shape, shape.vectors, totals, stride, held);
    size_t step = 0, block = 0;
    do {
        const size_t last = smaller(step + rows.block_steps, rows.steps);
        IntTile dots;
        if (has_block_starts(kind))
            start_from(shape, slab->starts[block], dots);
        else
            clear_tile(shape, dots);
        if (is_crossed(kind)) take_own_products(kind, shape, rows.own, (Range){step, last}, dots);
        if (has_short_runs(kind, shape.rows, slab, x))
            add_slab_steps(short_kind, shape, slab, x, rows.codes, step, last, ahead, dots);
        else
            add_slab_steps(kind, shape, slab, x, rows.codes, step, last, ahead, dots);
        step = kind.block == step_k(kind) ? step + 1 : last;
        add_slab_block(kind, shape, slab, x, block++, dots,
                       (Totals){holds_totals(kind, shape), held, totals, stride});
    } while (!kind.sub_block && step < rows.steps);
    if (holds_totals(kind, shape)) store_totals(shape, shape.vectors, totals, stride, held);
}

INLINE void multiply_tiles(Kind kind, Shape shape, Pass *pass, const Slab *slabs) {
    const size_t k = kind.sub_block ? SPAN : shape_of_span(pass->layout, pass->span)->k;
    const size_t block_k = (size_t)(kind.block ? kind.block : pass->layout->encoding.block);
    const size_t steps = k / (size_t)step_k(kind), block_steps = block_k / (size_t)step_k(kind);
    const size_t stride = pass->totals_stride;
    const size_t panels = is_crossed(kind) ? (size_t)pass->vectors / PANEL_VECTORS : 1;
    const Int8Span *x = pass->prepared, *end = x + pass->rows;
    Lookahead ahead = pass->ahead;
    ahead.hurried = pass->rows * steps * LINE < (size_t)shape.rows * pass->layout->full.bytes;
    for (float *totals = pass->totals; x < end; x += shape.rows, totals += shape.rows * stride) {
        SplitRow split[TILE_ROWS];
        PerGroup own[TILE_ROWS];
        const TileRows rows = {x, codes_of(kind.form, shape.rows, x, split), own, steps,
                               block_steps};
        if (is_crossed(kind))
            UNROLLED(r, shape.rows) own[r] = own_products(kind, &split[r]);
        fetch_next_rows(pass, shape.rows);
        ROLLED_FOR(size_t i = 0; i < panels; i++)
            multiply_tile(kind, shape, &slabs[i], rows, totals + i * PANEL_VECTORS * LANES, stride,
                          &ahead);
    }
}

/* The lower tile has room for a second tile of sums: of runs, or the totals of short blocks. Those
 * are worth holding only while a dozen sums remain to hide the instructions' latency. */
INLINE int rows_of_tile(Kind kind) {
    const Shape lower = {RUN_TILE_ROWS, PANEL_VECTORS};
    if ((kind.run && kind.run != kind.block) || is_crossed(kind)) return lower.rows;
    const bool holds = kind.block && holds_totals(kind, lower) && lower.rows * lower.vectors >= 12;
    return holds ? lower.rows : TILE_ROWS;
}

/* Strips that are left over get narrower tiles. */
INLINE void microkernel(Kind kind, Pass *pass, const Slab *slab) {
    UNROLLED(halvings, 3) {
        const Shape shape = {halvings ? TILE_ROWS : rows_of_tile(kind), PANEL_VECTORS >> halvings};
        if (is_panel_width(pass, PANEL_VECTORS, halvings)) multiply_tiles(kind, shape, pass, slab);
    }
}
_Static_assert(ROW_STEP % TILE_ROWS == 0 && ROW_STEP % RUN_TILE_ROWS == 0,
               "tiles must fill a step of rows");
_Static_assert((int)RUN_TILE_ROWS <= TILE_ROWS, "no tile may be taller than TILE_ROWS");

#define DEFINE_MICROKERNEL(name, ...)                                                              \
    static void multiply_##name(Pass *pass, const Slab *slab) {                                    \
        microkernel((Kind){__VA_ARGS__, false}, pass, slab);                                       \
    }
FOR_EACH_KIND(DEFINE_MICROKERNEL)

INLINE bool same_kind(Kind a, Kind b) {
    return a.form == b.form && a.block == b.block && a.sub_block == b.sub_block && a.run == b.run &&
           a.correction == b.correction;
}

/* This folds to one address. `lowgemm check` reaches every class, and so any missing kind. */
INLINE Microkernel *microkernel_of(Kind kind) {
#define RETURN_IF_SAME(name, ...)                                                                  \
    if (same_kind(kind, (Kind){__VA_ARGS__, false})) return multiply_##name;
    FOR_EACH_KIND(RETURN_IF_SAME)
    return NULL;
}

#endif
