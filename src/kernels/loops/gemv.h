/* The integer kernel for a few rows, which memory bounds. Weights go from memory straight to
 * registers and are unpacked there, so each class has a loop of its own at a few heights. */
#ifndef LOWGEMM_GEMV_H
#define LOWGEMM_GEMV_H

#include "kernels/loops/blocks.h"
#include "kernels/loops/packed.h"

/* A tile's operands in the current span. Each of its strips is one stream through memory. */
typedef struct {
    SpanInfo info;
    const Packed *w;
    const Int8Span *x;
    Codes codes;
    size_t lead, step_bytes; /* prefetches start `lead` bytes into the span, and advance evenly */
} Streams;

INLINE int strips_of(Shape shape) {
    return (shape.vectors + VECTORS_PER_STRIP - 1) / VECTORS_PER_STRIP;
}

/* The lines that a step's codes take, and one for its share of the scales. */
INLINE int lines_of_step(const Class *c, Kind kind) {
    return step_k(kind) * c->bits / 32 + 1;
}

/* One quad of one vector, or a half of it, as add_products() takes it. */
INLINE vint packed_operand(const Class *c, Form form, const Streams *s, const uint8_t *lines,
                           int quad, int half) {
    const vint stored = packed_values(c, &s->info, lines, quad);
    return arrange_values(form, form == SIGNED_BYTES ? stored ^ 0x80808080 : stored, half);
}

/* NIBBLE_RUNS sums its halves apart. */
typedef struct {
    vint (*halves[2])[MAX_TILE_VECTORS];
} Sums;

/* A lone row is held in registers, and the vectors pass by it one at a time. */
INLINE void add_quad_to_row(const Class *c, Kind kind, Shape shape, const Streams *s,
                            const uint8_t **lines, const int8_t *codes, int quad, Sums sums) {
    vint x[2], values;
    UNROLLED(half, activation_halves(kind.form))
        x[half] = splat_quad(kind.form, codes + half * SPAN, quad);
    UNROLLED(v, shape.vectors)
        UNROLLED(half, activation_halves(kind.form)) {
            if (half < value_halves(kind.form))
                values = packed_operand(c, kind.form, s, lines[v], quad, half);
            if (half == 0 && kind.form == NIBBLE_RUNS) KEEP(values); /* loaded once */
            sums.halves[half][0][v] = add_products(kind, sums.halves[half][0][v], values, x[half]);
        }
}

/* With more rows, it is the vectors that are held. */
INLINE void add_quad_to_rows(const Class *c, Kind kind, Shape shape, const Streams *s,
                             const uint8_t **lines, const int8_t *codes, int quad, Sums sums) {
    vint values[MAX_TILE_VECTORS];
    UNROLLED(half, activation_halves(kind.form)) {
        UNROLLED(v, shape.vectors)
            if (half < value_halves(kind.form)) {
                values[v] = packed_operand(c, kind.form, s, lines[v], quad, half);
                KEEP(values[v]); /* loaded once */
            }
        vint(*to)[MAX_TILE_VECTORS] = sums.halves[half];
        UNROLLED(r, shape.rows) {
            const vint x =
                splat_quad(kind.form, codes + (r * s->codes.row_bytes + half * SPAN), quad);
            UNROLLED(v, shape.vectors) to[r][v] = add_products(kind, to[r][v], values[v], x);
        }
    }
}

/* Adds quads [first, first + count) of a step. The prefetches are spread over the quads, since a
 * burst would fill the miss buffers and stall. */
INLINE void add_packed_quads(const Class *c, Kind kind, Shape shape, const Streams *s, size_t step,
                             int first, int count, Sums sums) {
    const int strips = strips_of(shape), quads = step_k(kind) / 4;
    const int prefetches = has_codebook(c) ? 0 : lines_of_step(c, kind) * strips;
    const size_t k = step * (size_t)step_k(kind);
    const uint8_t *lines[MAX_TILE_VECTORS], *ahead[MAX_TILE_VECTORS];
    UNROLLED(v, shape.vectors) lines[v] = packed_lines(c, &s->info, s->w[v], k);
    UNROLLED(i, strips)
        ahead[i] = s->w[i * VECTORS_PER_STRIP].span + s->lead + step * s->step_bytes;
    UNROLLED(i, count) {
        const int quad = first + i;
        UNROLLED(j, (prefetches + quads - 1) / quads) {
            const int line = quad * prefetches / quads + j;
            if (line < (quad + 1) * prefetches / quads)
                __builtin_prefetch(ahead[line % strips] + line / strips * LINE);
        }
        if (shape.rows == 1)
            add_quad_to_row(c, kind, shape, s, lines, s->codes.codes + k, quad, sums);
        else
            add_quad_to_rows(c, kind, shape, s, lines, s->codes.codes + k, quad, sums);
    }
}

INLINE void add_packed_step(const Class *c, Kind kind, Shape shape, const Streams *s, size_t step,
                            IntTile dots) {
    const int run_k = kind.run ? kind.run : step_k(kind), tiles = kind.form == NIBBLE_RUNS ? 2 : 1;
    UNROLLED(run, step_k(kind) / run_k) {
        const size_t sub = sub_block_of_run(kind, step, run);
        IntTile sums[2];
        if (kind.run)
            UNROLLED(half, tiles) start_runs(kind, shape, s->x, sub, sums[half]);
        add_packed_quads(c, kind, shape, s, step, run * run_k / 4, run_k / 4,
                         kind.run ? (Sums){{sums[0], sums[tiles - 1]}} : (Sums){{dots, dots}});
        if (!kind.run) return;
        UNROLLED(v, shape.vectors) {
            const vint sub_scale =
                c->sub_block ? packed_sub_scale(c, &s->info, s->w[v], sub) : splat_int(1);
            UNROLLED(half, tiles) {
                const vint multiplier = multiplier_of(kind, sub_scale << 4 * half);
                UNROLLED(r, shape.rows)
                    dots[r][v] = add_run(kind, dots[r][v], sums[half][r][v], multiplier);
            }
        }
    }
}

INLINE void add_packed_block(const Class *c, Kind kind, Shape shape, const Streams *s, size_t block,
                             IntTile dots, FloatTile totals) {
    IntTile sides;
    if (has_sides(kind)) clear_tile(shape, sides);
    const size_t pair_count = has_sides(kind) ? sub_blocks_of(c) / 2 : 0;
    ROLLED_FOR(size_t pair = 0; pair < pair_count; pair++) {
        vint pairs[MAX_TILE_VECTORS];
        UNROLLED(v, shape.vectors) pairs[v] = packed_side_pair(c, &s->info, s->w[v], pair);
        add_side_pair(kind, shape, pairs, s->x, pair, sides);
    }
    BlockNumbers numbers;
    packed_scales(c, &s->info, s->w, shape.vectors, block, numbers.scales);
    packed_offsets(c, &s->info, s->w, shape.vectors, block, numbers.offsets);
    add_block(kind, shape, s->x, block, dots, sides, &numbers,
              (Totals){.held = true, .registers = totals});
}

INLINE void add_packed_span(const Class *c, Kind kind, Shape shape, const Streams *s,
                            FloatTile totals) {
    const size_t steps = (c->sub_block ? SPAN : s->info.shape.k) / (size_t)step_k(kind);
    size_t step = 0, block = 0;
    do {
        const size_t last = smaller(step + s->info.block / (size_t)step_k(kind), steps);
        IntTile dots;
        clear_tile(shape, dots);
        do add_packed_step(c, kind, shape, s, step++, dots);
        while (kind.block != step_k(kind) && step < last);
        add_packed_block(c, kind, shape, s, block++, dots, totals);
    } while (!c->sub_block && step < steps);
}

/* One tile over all of K. `first` is each vector's first span, and `tile` gets [rows][vectors]. */
typedef void Gemv(const Task *task, const Packed *first, size_t lead, vfloat *tile);

INLINE void gemv(const Class *c, Shape shape, const Task *task, const Packed *first, size_t lead,
                 vfloat *tile) {
    const Kind kind = gemv_kind(c, shape);
    const Layout *layout = task->layout;
    Packed w[MAX_TILE_VECTORS];
    Streams s = {.info = span_info(c, layout, 0),
                 .w = w,
                 .lead = layout->full.codes_at + lead,
                 .step_bytes = (uint32_t)layout->full.bytes * (uint32_t)step_k(kind) /
                               (uint32_t)layout->full.k};
    FloatTile totals;
    TILE(r, v, shape) totals[r][v] = splat(0);
    const uint8_t *strips[MAX_TILE_VECTORS];
    UNROLLED(i, strips_of(shape)) strips[i] = first[i * VECTORS_PER_STRIP].span;
    const size_t column = shape.vectors < VECTORS_PER_STRIP ? first->column : 0;
    for (size_t span = 0; span < layout->spans; span++) {
        /* Vectors of one strip lie a constant distance apart, which spares registers. */
        Expanded room[MAX_TILE_VECTORS / VECTORS_PER_STRIP];
        UNROLLED(v, shape.vectors) {
            const int strip = v / VECTORS_PER_STRIP, part = v % VECTORS_PER_STRIP;
            w[v] = readable(c, layout, (Packed){strips[strip], column + (size_t)part * LANES},
                            part == 0, (Range){0, SPAN}, lead, &room[strip]);
        }
        SplitRow split[GEMV_ROWS];
        if (!has_codebook(c) && span + 1 == layout->spans) s.info.shape = layout->last;
        s.x = (const Int8Span *)(const void *)(task->prepared + span * task->span_stride);
        s.codes = codes_of(kind.form, shape.rows, s.x, split);
        add_packed_span(c, kind, shape, &s, totals);
        UNROLLED(i, strips_of(shape)) strips[i] += s.info.shape.bytes;
    }
    TILE(r, v, shape) tile[r * shape.vectors + v] = totals[r][v];
}

#define DEFINE_GEMV(name, rows, vectors)                                                           \
    static void gemv##rows##x##vectors##_##name(const Task *task, const Packed *first,             \
                                                size_t lead, vfloat *tile) {                       \
        gemv(&CLASSES[CLASS_##name], (Shape){rows, vectors}, task, first, lead, tile);             \
    }
#define DEFINE_GEMVS(name, ...) FOR_EACH_GEMV_SHAPE(DEFINE_GEMV, name)
FOR_EACH_CLASS(DEFINE_GEMVS)

#define SHAPE_ENTRY(name, rows, vectors) {rows, vectors},
static const Shape GEMV_SHAPES[] = {FOR_EACH_GEMV_SHAPE(SHAPE_ENTRY, )};
enum { GEMV_SHAPE_COUNT = sizeof GEMV_SHAPES / sizeof *GEMV_SHAPES };

#define GEMV_ENTRY(name, rows, vectors) gemv##rows##x##vectors##_##name,
#define GEMV_ROW(name, ...) {FOR_EACH_GEMV_SHAPE(GEMV_ENTRY, name)},
static Gemv *const GEMVS[CLASS_COUNT][GEMV_SHAPE_COUNT] = {FOR_EACH_CLASS(GEMV_ROW)};

/* The list's first shape that fills its tile, but for one row at most; shapes come tallest first.
 * A tile wider than the task would repeat its columns, so the list ends in a lone strip's. */
static size_t gemv_shape_for(size_t rows, size_t strips) {
    size_t i = 0;
    while ((size_t)GEMV_SHAPES[i].rows > rows + (rows > 2) ||
           (strips == 1 && strips_of(GEMV_SHAPES[i]) > 1))
        i++;
    return i;
}

/* How far ahead of itself each of a tile's streams asks for memory. */
static size_t lead_of(const Layout *layout, Shape shape) {
    if (layout->encoding.codebook) return 2 * layout->full.bytes; /* a span is read all at once */
    const bool bound = 8 * shape.rows <= MEMORY_BOUND_ROWS * layout->encoding.bits;
    return (bound ? lowgemm_streaming_lead() : USUAL_LEAD) / (size_t)strips_of(shape);
}

/* Runs one shape over a task. The task is cut into as many regions as the tile has strips, so that
 * each stream reads one long run of memory. */
static void run_gemv_shape(const Task *task, size_t index, size_t stride) {
    const Shape shape = GEMV_SHAPES[index];
    const size_t strip_bytes = task->layout->strip_bytes, vectors = (size_t)shape.vectors;
    const size_t strips = (size_t)strips_of(shape), region = divide_up(task->strips, strips);
    const size_t lead = lead_of(task->layout, shape);
    const size_t together = smaller(vectors, VECTORS_PER_STRIP);
    for (size_t first = 0; first < region * STRIP; first += together * LANES) {
        Packed w[MAX_TILE_VECTORS];
        size_t columns[MAX_TILE_VECTORS];
        vfloat tile[GEMV_ROWS * MAX_TILE_VECTORS];
        for (size_t v = 0; v < vectors; v++) {
            size_t strip =
                smaller(first / STRIP + v / VECTORS_PER_STRIP * region, task->strips - 1);
            w[v] = (Packed){task->packed + strip * strip_bytes,
                            first % STRIP + v % VECTORS_PER_STRIP * LANES};
            columns[v] = strip * STRIP + w[v].column;
        }
        GEMVS[task->layout->class_id][index](task, w, lead, tile);
        for (size_t r = 0; r < task->rows; r++)
            for (size_t v = 0; v < vectors; v++)
                store_float(task->totals + r * stride + columns[v], tile[r * vectors + v]);
    }
}

/* Streams that lie a power of two apart cross their pages at the same moment, and stall together.
 * Leaving a tile's worth of strips for later makes the regions odd. */
static size_t staggered(size_t strips, size_t streams) {
    return streams > 1 && strips % (4 * streams) == 0 ? strips - streams : strips;
}

/* The first lines of each stream, which no earlier step asks for. */
static void start_streams(const Task *task, Shape shape) {
    const size_t streams = (size_t)strips_of(shape), lead = lead_of(task->layout, shape);
    const size_t region_bytes = divide_up(task->strips, streams) * task->layout->strip_bytes;
    for (size_t at = 0; at < smaller(task->layout->full.codes_at + lead, region_bytes); at += LINE)
        for (size_t i = 0; i < streams; i++)
            __builtin_prefetch(task->packed + i * region_bytes + at);
}

/* Rows that fit no one shape take turns on a few strips, which the first turn leaves in cache. */
static void gemv_kernel(const Task *task) {
    const Shape first = GEMV_SHAPES[gemv_shape_for(task->rows, task->strips)];
    const size_t streams = (size_t)strips_of(first), stride = task->strips * STRIP;
    const size_t step = (size_t)first.rows >= task->rows  ? staggered(task->strips, streams)
                        : task->rows % (size_t)first.rows ? MAX_TILE_VECTORS / VECTORS_PER_STRIP
                                                          : streams;
    for (size_t strip = 0; strip < task->strips; strip += step) {
        Task turn = *task;
        turn.packed += strip * task->layout->strip_bytes;
        turn.strips = smaller(step, task->strips - strip);
        turn.totals += strip * STRIP;
        if (strip == 0 || streams > 1) start_streams(&turn, first); /* one stream just runs on */
        for (size_t left = task->rows; left; left -= turn.rows) {
            const size_t index = gemv_shape_for(left, turn.strips);
            turn.rows = smaller(left, (size_t)GEMV_SHAPES[index].rows);
            run_gemv_shape(&turn, index, stride);
            turn.prepared += turn.rows * sizeof(Int8Span);
            turn.totals += turn.rows * stride;
        }
    }
}

#define GEMV_KERNEL(needs, arranger)                                                               \
    {                                                                                              \
        .name = "gemv", .compute = LOWGEMM_COMPUTE_INT8, .features = needs,                        \
        .most_rows = GEMV_BATCH, .tile_rows = GEMV_ROWS, .tile_columns = MAX_TILE_VECTORS * LANES, \
        .arrange = arranger, .run = gemv_kernel                                                    \
    }

#endif
