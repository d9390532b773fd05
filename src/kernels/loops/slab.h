/* Slabs: one span of a few vectors of columns, unpacked into the L1 cache for many rows. */
#ifndef LOWGEMM_SLAB_H
#define LOWGEMM_SLAB_H

#include "kernels/loops/packed.h"

typedef struct {
    vint values[2 * SPAN / 4]; /* a quad each; the upper half is for tiers that split bytes */
    vfloat scales[MAX_BLOCKS], offsets[MAX_BLOCKS];
    vint sub_scales[MAX_BLOCKS];
    vfloat sides[MAX_BLOCKS];
} Slab;

/* Fetches the next slab's packed bytes a few lines at a time while this one is multiplied. */
typedef struct {
    const uint8_t *at, *end; /* within the first strip */
    size_t strip_bytes;
} Lookahead;

INLINE void look_ahead(Lookahead *ahead, int vectors, int lines) {
    if (__builtin_expect(ahead->at >= ahead->end, 1)) return;
    UNROLLED(strip, (vectors + VECTORS_PER_STRIP - 1) / VECTORS_PER_STRIP)
        UNROLLED(line, lines)
            PREFETCH_TO_L2(ahead->at + (size_t)strip * ahead->strip_bytes + (size_t)line * LINE);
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

/* Spans are the outer loop, so that a span's activations stay in L2 for all of the task's panels.
 * `row_bytes` is how much of each row's next span fetch_next_rows() is to ask for. */
static void run_passes(const Task *task, size_t panel_vectors, size_t row_bytes,
                       void (*multiply)(Pass *pass)) {
    const Layout *layout = task->layout;
    size_t vectors = task->strips * VECTORS_PER_STRIP, stride = task->strips * STRIP;
    memset(task->totals, 0, task->rows * stride * sizeof *task->totals);
    Pass pass = {.layout = layout,
                 .rows = task->rows,
                 .totals_stride = stride,
                 .share_of_row = row_bytes / divide_up(vectors, panel_vectors)};
    for (pass.span = 0; pass.span < layout->spans; pass.span++) {
        const uint8_t *span = task->packed + pass.span * layout->full.bytes;
        pass.prepared = task->prepared + pass.span * task->span_stride;
        pass.next_rows = task->prepared +
                         (pass.span + 1 < layout->spans ? pass.span + 1 : 0) * task->span_stride;
        for (size_t first = 0; first < vectors; first += panel_vectors) {
            pass.vectors = (int)smaller(panel_vectors, vectors - first);
            pass.totals = task->totals + first * LANES;
            for (size_t v = 0; v < panel_vectors; v++) {
                size_t column = smaller(first + v, vectors - 1) * LANES;
                pass.weights[v] =
                    (Packed){span + column / STRIP * layout->strip_bytes, column % STRIP};
            }
            /* The next panel, the next span's first panel, or the next task's. */
            size_t next = first + panel_vectors;
            const uint8_t *ahead =
                next < vectors ? span + next / VECTORS_PER_STRIP * layout->strip_bytes
                : pass.span + 1 < layout->spans ? span + layout->full.bytes
                                                : task->packed + task->strips * layout->strip_bytes;
            pass.ahead = (Lookahead){ahead, ahead + layout->full.bytes, layout->strip_bytes};
            multiply(&pass);
        }
    }
}

INLINE void unpack_scales(const Class *c, SpanInfo info, Storage known, Packed w, Slab *slab) {
    info.scales = known;
    for (size_t b = 0; b < info.shape.blocks; b++)
        packed_scales(c, &info, &w, 1, b, &slab->scales[b]);
}

/* The usual kinds of storage get loops without a branch. */
INLINE void unpack_numbers(const Class *c, const SpanInfo *info, Packed w, Slab *slab) {
    if (info->scales == STORED_F16)
        unpack_scales(c, *info, STORED_F16, w, slab);
    else if (info->scales == STORED_F32)
        unpack_scales(c, *info, STORED_F32, w, slab);
    else
        unpack_scales(c, *info, info->scales, w, slab);
    const int most_blocks = SPAN / (c->block == LONG_BLOCK ? 64 : c->block);
    if (info->offsets == STORED_CONSTANT)
        UNROLLED(b, most_blocks) slab->offsets[b] = info->constant_offset;
    else
        for (size_t b = 0; b < info->shape.blocks; b++)
            packed_offsets(c, info, &w, 1, b, &slab->offsets[b]);
    for (size_t sub = 0; sub < sub_blocks_of(c); sub++) {
        slab->sub_scales[sub] = packed_sub_scale(c, info, w, sub);
        slab->sides[sub] = packed_side(c, info, w, sub);
    }
}

typedef vint IntTile[MAX_TILE_ROWS][MAX_TILE_VECTORS];
typedef vfloat FloatTile[MAX_TILE_ROWS][MAX_TILE_VECTORS];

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
