/* The walk over a task with many rows. Each pass takes one span of one panel of columns, unpacks it
 * into the L1 cache and runs all the rows over it. */
#ifndef LOWGEMM_PASSES_H
#define LOWGEMM_PASSES_H

#include "kernels/loops/packed.h"

/* Fetches the next slab's packed bytes a few lines at a time while this one is multiplied. */
typedef struct {
    const uint8_t *at, *end; /* within the first strip */
    size_t strip_bytes;
    bool hurried; /* the pass has too few rows to ask for a line at a time */
} Lookahead;

INLINE void look_ahead(Lookahead *ahead, int vectors, int lines) {
    if (__builtin_expect(ahead->at >= ahead->end, 1)) return;
    const uint8_t *at = ahead->at;
    UNROLLED(strip, vectors / VECTORS_PER_STRIP) {
        KEEP_POINTER(at);
        UNROLLED(line, lines) PREFETCH_TO_L2(at + (size_t)line * LINE);
        at += ahead->strip_bytes;
    }
    ahead->at += (size_t)lines * LINE;
}

/* All of a task's rows, times one span of one panel. */
typedef struct {
    const Layout *layout;
    size_t span;
    Packed weights[MAX_TILE_VECTORS]; /* past `vectors`, the last one again */
    int vectors;
    const void *prepared;
    size_t rows;
    float *totals;
    size_t totals_stride;
    Lookahead ahead;
    const uint8_t *next_rows; /* in the next span's activations, which the passes fetch in shares */
    size_t share_of_row;
} Pass;

INLINE void fetch_next_rows(Pass *pass, int rows) {
    const uint8_t *at = pass->next_rows, *end = at + (size_t)rows * pass->share_of_row;
    for (pass->next_rows = end; at < end; at += LINE) PREFETCH_TO_L2(at);
}

/* A pass is a whole panel, or that halved once or twice, and never less than a strip. */
INLINE bool is_panel_width(const Pass *pass, int panel_vectors, int halvings) {
    const int vectors = panel_vectors >> halvings;
    if (panel_vectors <= VECTORS_PER_STRIP) return halvings == 0;
    return vectors >= VECTORS_PER_STRIP && vectors == pass->vectors;
}

/* Whether a task's rows, at `span_bytes` a span, fall out of the L2 cache before the next task. */
static bool outgrows_l2(const Task *task, size_t span_bytes) {
    return task->rows * task->layout->spans * span_bytes > lowgemm_l2_bytes();
}

/* Spans are the outer loop, so that a span's activations stay in cache for all of the task's
 * panels. `row_bytes` is how much of each row's next span fetch_next_rows() is to ask for. */
static void run_passes(const Task *task, size_t panel_vectors, size_t row_bytes,
                       void (*multiply)(Pass *pass)) {
    const Layout *layout = task->layout;
    size_t vectors = task->strips * VECTORS_PER_STRIP, stride = task->strips * STRIP;
    memset(task->totals, 0, round_up(task->rows, ROW_STEP) * stride * sizeof *task->totals);
    Pass pass = {.layout = layout,
                 .rows = task->rows,
                 .totals_stride = stride,
                 .share_of_row = row_bytes / divide_up(vectors, panel_vectors)};
    for (pass.span = 0; pass.span < layout->spans; pass.span++) {
        const uint8_t *span = task->packed + pass.span * layout->full.bytes;
        pass.prepared = task->prepared + pass.span * task->span_stride;
        pass.next_rows = task->prepared +
                         (pass.span + 1 < layout->spans ? pass.span + 1 : 0) * task->span_stride;
        for (size_t first = 0; first < vectors; first += (size_t)pass.vectors) {
            pass.vectors = (int)panel_vectors;
            while ((size_t)pass.vectors > vectors - first) pass.vectors /= 2;
            pass.totals = task->totals + first * LANES;
            for (size_t v = 0; v < MAX_TILE_VECTORS; v++) {
                size_t column = smaller(first + v, vectors - 1) * LANES;
                pass.weights[v] =
                    (Packed){span + column / STRIP * layout->strip_bytes, column % STRIP};
            }
            /* The next panel, the next span's first panel, or the next task's. */
            size_t next = first + (size_t)pass.vectors;
            const uint8_t *ahead =
                next < vectors ? span + next / VECTORS_PER_STRIP * layout->strip_bytes
                : pass.span + 1 < layout->spans ? span + layout->full.bytes
                                                : task->packed + task->strips * layout->strip_bytes;
            pass.ahead = (Lookahead){ahead, ahead + layout->full.bytes, layout->strip_bytes, false};
            multiply(&pass);
        }
    }
}

/* These two write [block][vectors]. */
INLINE void unpack_scales(const Class *c, const SpanInfo *info, const Packed *w, int vectors,
                          vfloat *scales) {
    for (size_t b = 0; b < info->shape.blocks; b++, scales += vectors)
        packed_scales(c, info, w, vectors, b, scales);
}

INLINE void unpack_offsets(const Class *c, const SpanInfo *info, const Packed *w, int vectors,
                           vfloat *offsets) {
    for (size_t b = 0; b < info->shape.blocks; b++, offsets += vectors)
        packed_offsets(c, info, w, vectors, b, offsets);
}

/* Only the first `valid` vectors have columns. */
INLINE void load_totals(Shape shape, int valid, const float *totals, size_t stride,
                        FloatTile tile) {
    UNROLLED(v, shape.vectors)
        UNROLLED(r, shape.rows)
            tile[r][v] = load_float(totals + (size_t)r * stride + (v < valid ? v * LANES : 0));
}

INLINE void store_totals(Shape shape, int valid, float *totals, size_t stride, FloatTile tile) {
    UNROLLED(v, shape.vectors)
        if (v == 0 || v < valid)
            UNROLLED(r, shape.rows)
                store_float(totals + (size_t)r * stride + (size_t)v * LANES, tile[r][v]);
}

#endif
