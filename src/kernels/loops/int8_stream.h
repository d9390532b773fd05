/* Feeds the integer tile for a few rows: weights go from memory straight to registers. */
#ifndef LOWGEMM_INT8_STREAM_H
#define LOWGEMM_INT8_STREAM_H

#include "kernels/loops/int8_tile.h"

/* Multiplies the task's first few rows: as many as its tile has. */
typedef void Stream(const Task *task, size_t totals_stride);

/* The task is cut into as many regions as a tile has strips, so that each of the tile's streams
 * reads one long run of memory. */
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
        _Alignas(LINE) int8_t derived[DERIVED_BYTES];
        Operands o = {.info = span_info(c, layout, 0), .derived = derived};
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

/* Streams that lie a power of two apart cross their pages at the same moment, and stall together.
 * Leaving a tile's worth of strips for later makes the regions odd. */
static size_t staggered(size_t strips) {
    const size_t streams = MAX_TILE_VECTORS / VECTORS_PER_STRIP;
    return streams > 1 && strips % (4 * streams) == 0 ? strips - streams : strips;
}

/* More rows than a stream has take turns on a few strips, which the first turn leaves in cache. */
static void run_streams(const Task *task, Stream *const *streams) {
    const size_t turns = divide_up(task->rows, STREAM_ROWS), stride = task->strips * STRIP;
    const size_t step = turns == 1 ? staggered(task->strips)
                                   : divide_up(STREAM_VECTORS(STREAM_ROWS), VECTORS_PER_STRIP);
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

#endif
