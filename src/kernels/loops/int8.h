/* The two ways to feed the integer tile: streaming for a few rows, and slabs for many. */
#ifndef LOWGEMM_INT8_H
#define LOWGEMM_INT8_H

#include "kernels/loops/int8_tile.h"

/* Multiplies the task's first few rows: as many as its tile has. */
typedef void Stream(const Task *task, size_t totals_stride);

/* Each weight goes from memory to a register once. The task is cut into as many regions as a tile
 * has strips, so that each of the tile's streams reads one long run of memory. */
INLINE void stream(const Class *c, int rows, const Task *task, size_t stride) {
    const Tile t = {c, {rows, STREAM_VECTORS(rows)}, true};
    const int together = t.shape.vectors < VECTORS_PER_STRIP ? t.shape.vectors : VECTORS_PER_STRIP;
    const Layout *layout = task->layout;
    const size_t region = divide_up(task->strips, (size_t)strips_of(t));
    /* The first lines, which no earlier step asks for. */
    for (size_t at = 0; at < BYTES_AHEAD / (size_t)strips_of(t); at += LINE)
        UNROLLED(i, strips_of(t))
            __builtin_prefetch(task->packed + (size_t)i * region * layout->strip_bytes + at);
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
    const Shape shape = {INT8_ROWS, INT8_VECTORS};
    const SpanInfo info = span_info(c, pass->layout, pass->span);
    Slab slabs[INT8_VECTORS];
    for (int v = 0; v < pass->vectors; v++) unpack_for_tile(c, &info, pass->weights[v], &slabs[v]);
    if (pass->vectors == shape.vectors) {
        size_t left = run_tiles((Tile){c, shape, false}, pass, slabs, pass->totals, 0);
        if (INT8_ROWS > 1)
            run_tiles((Tile){c, {1, shape.vectors}, false}, pass, slabs, pass->totals, left);
    } else {
        for (int v = 0; v < pass->vectors; v++) {
            float *totals = pass->totals + (size_t)v * LANES;
            size_t left = run_tiles((Tile){c, {4, 1}, false}, pass, &slabs[v], totals, 0);
            run_tiles((Tile){c, {1, 1}, false}, pass, &slabs[v], totals, left);
        }
    }
}

/* More rows than a stream has take turns on a few strips, which the first turn leaves in cache. */
static void run_streams(const Task *task, Stream *const *streams) {
    const size_t turns = divide_up(task->rows, STREAM_ROWS), stride = task->strips * STRIP;
    const size_t step =
        turns == 1 ? task->strips : divide_up(STREAM_VECTORS(STREAM_ROWS), VECTORS_PER_STRIP);
    for (size_t strip = 0; strip < task->strips; strip += step) {
        Task turn = *task;
        turn.packed += strip * task->layout->strip_bytes;
        turn.strips = smaller(step, task->strips - strip);
        turn.totals += strip * STRIP;
        for (size_t left = turns, rows_left = task->rows; left; left--) {
            size_t rows = divide_up(rows_left, left);
            streams[rows - 1](&turn, stride);
            turn.prepared += rows * sizeof(Int8Span);
            turn.totals += rows * stride;
            rows_left -= rows;
        }
    }
}

/* A lone vector of columns would fill a stream's tile with copies of itself. */
static void run_int8(const Task *task, Stream *const *streams, void (*multiply)(Pass *pass)) {
    if (task->rows <= STREAMED_BATCH && task->strips * VECTORS_PER_STRIP > 1)
        run_streams(task, streams);
    else
        run_passes(task, INT8_VECTORS, sizeof(Int8Span), multiply);
}

/* clang-format off */
#define FOR_EACH_HEIGHT(X, name) \
    X(name, 1) X(name, 2) X(name, 3) X(name, 4) X(name, 5) X(name, 6) X(name, 7) X(name, 8)
/* clang-format on */
_Static_assert(STREAM_ROWS <= 8, "every height of stream must be listed");

#define DEFINE_STREAM(name, rows)                                                                  \
    static void stream##rows##_##name(const Task *task, size_t stride) {                           \
        if ((rows) <= STREAM_ROWS) stream(&CLASSES[CLASS_##name], rows, task, stride);             \
    }
#define STREAM_ENTRY(name, rows) stream##rows##_##name,

#define DEFINE_INT8_KERNEL(name, ...)                                                              \
    FOR_EACH_HEIGHT(DEFINE_STREAM, name)                                                           \
    static void pass_##name(Pass *pass) {                                                          \
        int8_pass(&CLASSES[CLASS_##name], pass);                                                   \
    }                                                                                              \
    static void int8_##name(const Task *task) {                                                    \
        static Stream *const streams[] = {FOR_EACH_HEIGHT(STREAM_ENTRY, name)};                    \
        run_int8(task, streams, pass_##name);                                                      \
    }
FOR_EACH_CLASS(DEFINE_INT8_KERNEL)

#endif
