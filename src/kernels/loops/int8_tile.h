/* The integer tile: a few rows times a few vectors of columns, over one span.
 *
 *     weights      | c0: k0 k1 k2 k3 | c1: k0 k1 k2 k3 | ...     unsigned values
 *     activations  |     k0 k1 k2 k3 |     k0 k1 k2 k3 | ...     one quad, in every lane
 *
 * add_dot() adds each lane's four products to that lane, so no horizontal sum is ever needed. Where
 * it sums in int16, a run ends after INT16_RUN k and is widened, which applies a sub-scale for
 * free. The zero point leaves once a block, through the activations' sum, unless CENTRES_RUNS.
 *
 * Every argument that steers a loop here is a constant once this is inlined. */
#ifndef LOWGEMM_INT8_TILE_H
#define LOWGEMM_INT8_TILE_H

#include "kernels/loops/int8_operands.h"

/* Adds quads [first, first + count) of a chunk to `sums`, in whatever width add_dot() uses. */
INLINE void add_quads(Tile t, const Operands *o, size_t chunk, int first, int count, IntTile sums) {
#ifdef REPLACES_SLAB_QUADS
    if (!t.streaming) {
        add_slab_quads(t.shape, o->slabs, o->x, 8 * chunk + (size_t)first, count, sums);
        return;
    }
#endif
    UNROLLED(i, count)
        UNROLLED(half, halves_of(t.c)) {
            vint values[MAX_TILE_VECTORS];
            if (t.streaming && half == 0) prefetch_stream(t, o, chunk, first + i);
            UNROLLED(v, t.shape.vectors) {
                values[v] = values_at(t, o, v, chunk, first + i, half);
                if (t.shape.rows > 1) KEEP(values[v]); /* or each row loads it again */
            }
            UNROLLED(r, t.shape.rows) {
                vint x = activations_at(t, o, r, chunk, first + i, half);
                UNROLLED(v, t.shape.vectors) sums[r][v] = add_dot(t.c, sums[r][v], values[v], x);
            }
        }
}

INLINE void clear_tile(Tile t, IntTile tile) {
    UNROLLED(r, t.shape.rows)
        UNROLLED(v, t.shape.vectors) tile[r][v] = splat_int(0);
}

/* add_dots() for a tile that splits nibbles. The multiply that widens a run weighs its half. */
INLINE void add_nibble_dots(Tile t, const Operands *o, size_t chunk, int first, int count,
                            IntTile dots) {
    IntTile sums[2];
    UNROLLED(half, 2) clear_tile(t, sums[half]);
    UNROLLED(i, count) {
        vint values[MAX_TILE_VECTORS];
        prefetch_stream(t, o, chunk, first + i);
        UNROLLED(v, t.shape.vectors) {
            values[v] = packed_values(t.c, &o->info, o->packed[v], chunk, first + i);
            KEEP(values[v]);
        }
        UNROLLED(half, 2)
            UNROLLED(r, t.shape.rows) {
                vint x = activations_at(t, o, r, chunk, first + i, half);
                UNROLLED(v, t.shape.vectors)
                    sums[half][r][v] = add_dot(NIBBLE_CLASS, sums[half][r][v], values[v], x);
            }
    }
    UNROLLED(v, t.shape.vectors) {
        vint sub_scale =
            t.c->sub_block ? packed_sub_scale(t.c, &o->info, o->packed[v], chunk) : splat_int(1);
        UNROLLED(half, 2) {
            vint multiplier = multiplier_of(NIBBLE_CLASS, sub_scale << 4 * half);
            UNROLLED(r, t.shape.rows)
                dots[r][v] += widen_run(NIBBLE_CLASS, sums[half][r][v], multiplier);
        }
    }
}

/* As add_quads(), but to exact int32 `dots`, and with the sub-scales. */
INLINE void add_dots(Tile t, const Operands *o, size_t chunk, int first, int count, IntTile dots) {
    if (splits_nibbles(t)) {
        add_nibble_dots(t, o, chunk, first, count, dots);
        return;
    }
    if (!sums_in_int16(t.c) && !applies_sub_scales(t)) {
        add_quads(t, o, chunk, first, count, dots);
        return;
    }
    int run = count;
    if (sums_in_int16(t.c) && !CENTRES_RUNS(t.c) && run > INT16_RUN(t.c->value_bits) / 4)
        run = INT16_RUN(t.c->value_bits) / 4;
    if (t.c->sub_block && run > t.c->sub_block / 4) run = t.c->sub_block / 4;
    UNROLLED(i, count / run) {
        int quad = first + i * run;
        IntTile sums;
        UNROLLED(r, t.shape.rows)
            UNROLLED(v, t.shape.vectors)
                sums[r][v] = run_start_at(t, o, r, sub_block_at(t.c, chunk, quad));
        add_quads(t, o, chunk, quad, run, sums);
        UNROLLED(v, t.shape.vectors) {
            vint multiplier = multiplier_of(t.c, splat_int(1));
            if (t.c->sub_block) multiplier = multiplier_at(t, o, v, sub_block_at(t.c, chunk, quad));
            UNROLLED(r, t.shape.rows) dots[r][v] += widen_run(t.c, sums[r][v], multiplier);
        }
    }
}

/* The exact sum over sub-blocks of their activation sum times their sub-scale or sub-minimum. */
INLINE void sum_sides(Tile t, const Operands *o, FloatTile sides) {
    UNROLLED(r, t.shape.rows)
        UNROLLED(v, t.shape.vectors) sides[r][v] = splat(0);
    for (size_t pair = 0; pair < sub_blocks_of(t.c); pair += 2)
        UNROLLED(i, 2)
            UNROLLED(v, t.shape.vectors) {
                size_t sub = pair + (size_t)i;
                vfloat side = t.streaming ? packed_side(t.c, &o->info, o->packed[v], sub)
                                          : o->slabs[v].sides[sub];
                UNROLLED(r, t.shape.rows) {
                    float sum = SUMS_OF(&o->x[r], t.c->sub_block)[sub];
                    sides[r][v] = multiply_add(side, splat(sum), sides[r][v]);
                }
            }
}

/* The contract's formulas. A tier that multiplies signed bytes has summed value - value_bias. */
INLINE vfloat add_block_to(const Class *c, vfloat total, vint dot, vfloat side, vfloat scale,
                           vfloat offset, BlockTotals x) {
    vfloat a = splat(x.scale), sum = splat(x.sum), bias = splat((float)value_bias(c));
    if (c->scaling == SUB_ZERO_POINT && !CENTRES_RUNS(c))
        dot -= round_to_int((offset - bias) * side);
    vfloat centred = to_float(dot);
    if (c->scaling == ZERO_POINT) {
        if (value_bias(c)) centred = multiply_add(bias, sum, centred);
        centred = multiply_subtract(offset, sum, centred);
    }
    total = multiply_add(centred, a * scale, total);
    if (c->scaling == MINIMUM) return multiply_add(offset, a * sum, total);
    return c->scaling == SUB_MINIMUM ? multiply_subtract(side, a * offset, total) : total;
}

INLINE void add_block(Tile t, const Operands *o, size_t block, IntTile dots, FloatTile totals) {
    FloatTile sides;
    vfloat scales[MAX_TILE_VECTORS], offsets[MAX_TILE_VECTORS];
    const bool has_sides = t.c->sub_block && !CENTRES_RUNS(t.c);
    if (has_sides) sum_sides(t, o, sides);
    if (t.streaming) {
        packed_scales(t.c, &o->info, o->packed, t.shape.vectors, block, scales);
        packed_offsets(t.c, &o->info, o->packed, t.shape.vectors, block, offsets);
    }
    UNROLLED(r, t.shape.rows)
        UNROLLED(v, t.shape.vectors) {
            totals[r][v] = add_block_to(
                t.c, totals[r][v], dots[r][v], has_sides ? sides[r][v] : splat(0),
                t.streaming ? scales[v] : o->slabs[v].scales[block],
                t.streaming ? offsets[v] : o->slabs[v].offsets[block],
                (BlockTotals){o->x[r].scales[block], SUMS_OF(&o->x[r], t.c->block)[block]});
        }
}

/* A stream keeps its totals from span to span. Over slabs they live in memory. */
INLINE void fetch_totals(Tile t, const Operands *o, FloatTile totals) {
    if (!t.streaming) load_totals(t.shape, t.shape.vectors, o->totals, o->totals_stride, totals);
}

INLINE void put_totals(Tile t, const Operands *o, FloatTile totals) {
    if (!t.streaming) store_totals(t.shape, t.shape.vectors, o->totals, o->totals_stride, totals);
}

/* Blocks of 16 or 32. */
INLINE void add_short_blocks(Tile t, Operands *o, FloatTile totals) {
    const int blocks = 32 / t.c->block, quads = t.c->block / 4;
    fetch_totals(t, o, totals);
    size_t chunk = 0;
    do {
        prefetch_slab(t, o);
        UNROLLED(i, blocks) {
            IntTile dots;
            clear_tile(t, dots);
            add_dots(t, o, chunk, i * quads, quads, dots);
            add_block(t, o, chunk * (size_t)blocks + (size_t)i, dots, totals);
        }
    } while (++chunk < o->info.shape.k / 32);
    put_totals(t, o, totals);
}

INLINE void add_long_blocks(Tile t, Operands *o, FloatTile totals) {
    const size_t chunks = (t.c->sub_block ? SPAN : o->info.shape.k) / 32;
    /* Totals that find no registers beside the runs and the dots go back after every block. */
    const int live_tiles = sums_in_int16(t.c) ? 3 : 2;
    const bool held =
        !t.c->sub_block && (live_tiles * t.shape.rows + 1) * t.shape.vectors + 3 <= REGISTERS;
    if (held) fetch_totals(t, o, totals);
    size_t chunk = 0, block = 0;
    do {
        size_t end = smaller(chunk + o->info.block / 32, chunks);
        IntTile dots;
        clear_tile(t, dots);
        do {
            prefetch_slab(t, o);
            add_dots(t, o, chunk, 0, step_of(t.c) / 4, dots);
            chunk += (size_t)step_of(t.c) / 32;
        } while (chunk < end);
        if (!held) fetch_totals(t, o, totals);
        add_block(t, o, block++, dots, totals);
        if (!held) put_totals(t, o, totals);
    } while (!t.c->sub_block && chunk < chunks);
    if (held) put_totals(t, o, totals);
}

INLINE void add_span(Tile t, Operands *o, FloatTile totals) {
    if (splits_bytes(t.c)) split_activations(t, o->x, o->derived);
    if (CENTRES_RUNS(t.c)) find_run_starts(t, o->x, o->derived);
    if (t.c->block == 16 || t.c->block == 32)
        add_short_blocks(t, o, totals);
    else
        add_long_blocks(t, o, totals);
}

#endif
