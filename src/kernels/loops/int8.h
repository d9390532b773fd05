/* The two ways to feed the integer tile: streaming for a few rows, and slabs for many. */
#ifndef LOWGEMM_INT8_H
#define LOWGEMM_INT8_H

#include "kernels/loops/int8_tile.h"

enum { STREAM_ROWS = 4 };

/* Each weight goes from memory to a register once. The task is cut into as many regions as a tile
 * has strips, so that each of the tile's streams reads one long run of memory. */
INLINE void stream(const Class *c, int rows, const Task *task) {
    const Tile t = {c, {rows, stream_vectors(c, rows)}, true};
    const int together = t.shape.vectors < VECTORS_PER_STRIP ? t.shape.vectors : VECTORS_PER_STRIP;
    const Layout *layout = task->layout;
    const size_t stride = task->strips * STRIP;
    const size_t region = divide_up(task->strips, (size_t)(t.shape.vectors / together));
    for (size_t first = 0; first < region * STRIP; first += (size_t)together * LANES) {
        _Alignas(LINE) int8_t split[SPLIT_BYTES];
        Operands o = {.info = span_info(c, layout, 0), .split = split};
        float *outputs[MAX_TILE_VECTORS];
        FloatTile totals;
        UNROLLED(v, t.shape.vectors) {
            size_t strip =
                smaller(first / STRIP + (size_t)(v / together) * region, task->strips - 1);
            size_t column =
                (together < VECTORS_PER_STRIP ? first % STRIP : 0) + (size_t)(v % together) * LANES;
            o.packed[v] = (Packed){task->packed + strip * layout->strip_bytes, column};
            outputs[v] = task->totals + strip * STRIP + column;
            UNROLLED(r, rows) totals[r][v] = splat(0);
        }
        for (size_t span = 0; span < layout->spans; span++) {
            if (span + 1 == layout->spans) o.info.shape = layout->last;
            o.x = (const Int8Span *)(const void *)(task->prepared + span * task->span_stride);
            add_span(t, &o, totals);
            UNROLLED(v, t.shape.vectors) o.packed[v].span += o.info.shape.bytes;
        }
        UNROLLED(r, rows)
            UNROLLED(v, t.shape.vectors) store_float(outputs[v] + (size_t)r * stride, totals[r][v]);
    }
}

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
    _Alignas(LINE) int8_t split[SPLIT_BYTES];
    Operands o = {.info = span_info(t.c, pass->layout, pass->span),
                  .split = split,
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
    const Shape shape = {int8_rows(c), INT8_VECTORS};
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    Slab slabs[INT8_VECTORS];
    for (int v = 0; v < pass->vectors; v++) unpack_for_tile(c, &info, pass->weights[v], &slabs[v]);
    if (pass->vectors == shape.vectors) {
        size_t left = run_tiles((Tile){c, shape, false}, pass, slabs, pass->totals, 0);
        run_tiles((Tile){c, {1, shape.vectors}, false}, pass, slabs, pass->totals, left);
    } else {
        for (int v = 0; v < pass->vectors; v++)
            run_tiles((Tile){c, {1, 1}, false}, pass, &slabs[v], pass->totals + (size_t)v * LANES,
                      0);
    }
}

#define DEFINE_STREAM(name, rows)                                                                  \
    __attribute__((noinline)) static void stream##rows##_##name(const Task *task) {                \
        stream(&CLASSES[CLASS_##name], rows, task);                                                \
    }

#define DEFINE_INT8_KERNEL(name, ...)                                                              \
    DEFINE_STREAM(name, 1)                                                                         \
    DEFINE_STREAM(name, 2)                                                                         \
    DEFINE_STREAM(name, 3)                                                                         \
    DEFINE_STREAM(name, 4)                                                                         \
    static void pass_##name(Pass *pass) {                                                          \
        int8_pass(&CLASSES[CLASS_##name], pass);                                                   \
    }                                                                                              \
    static void int8_##name(const Task *task) {                                                    \
        switch (task->rows) {                                                                      \
        case 1: stream1_##name(task); break;                                                       \
        case 2: stream2_##name(task); break;                                                       \
        case 3: stream3_##name(task); break;                                                       \
        case STREAM_ROWS: stream4_##name(task); break;                                             \
        default: run_passes(task, INT8_VECTORS, sizeof(Int8Span), pass_##name);                    \
        }                                                                                          \
    }
FOR_EACH_CLASS(DEFINE_INT8_KERNEL)

#endif
