/* Float weights times a few rows. The chains are lanes, so the weights are used as they are loaded.
 * A tile has four vectors for each row, and four or eight columns:
 *
 *     4 lanes    | column 0 | column 1 | ...      chains 0 to 3, and in a second turn 4 to 7
 *     8 lanes    | column 0 | column 1 | ...
 *     16 lanes   | column 0, column 4 | column 1, column 5 | ...
 */
#ifndef LOWGEMM_FLOAT_FEW_H
#define LOWGEMM_FLOAT_FEW_H

#include "kernels/loops/float_panel.h"

enum { DOT_ROWS = !FUSED ? 2 : REGISTERS == 32 ? 6 : 3, DOT_VECTORS = 4 };
enum { DOT_COLUMNS = LANES == 16 ? 8 : 4, DOT_TURNS = LANES == 4 ? 2 : 1 };

enum { PAGE = 4096 };

typedef float vfour __attribute__((vector_size(16)));

/* load_halves() takes a vector's second half from eight offsets on. */
INLINE int slot_of(int column) {
    return column / 4 * 8 + column % 4;
}

INLINE vfloat load_chains(Reading reading, const uint8_t *group, const size_t *offsets, int step) {
    const uint8_t *at = group + step_at(reading, step);
    if (reading != AS_F16) return number_of_step(reading, load_halves(at, offsets), step);
#if LANES == 16
    return load_f16_halves(at, offsets);
#else
    return load_f16(at + *offsets);
#endif
}

INLINE void add_dot_step(Reading reading, int rows, const float *x, const uint8_t *group,
                         const size_t *offsets, int step, FloatTile chains) {
    vfloat left[DOT_ROWS];
    UNROLLED(r, rows) {
#if LANES == 16
        left[r] = load_twice(((const FloatSpan *)x)[r].values + step * CHAINS);
#else
        left[r] = load_float(((const FloatSpan *)x)[r].values + step * CHAINS);
#endif
        KEEP(left[r]);
    }
    UNROLLED(v, DOT_VECTORS) {
        if (reading == AS_BF16 && 5 * rows > REGISTERS - 5) FORGET_MEMORY(); /* or it spills */
        const vfloat weights = load_chains(reading, group, offsets + v, step);
        UNROLLED(r, rows) chains[r][v] = add_step_of(reading, chains[r][v], left[r], weights);
    }
}

/* With each group, a tile prefetches as many bytes at `at`, `at + apart` and so on. */
typedef struct {
    const uint8_t *at;
    size_t apart, advance;
} Lead;

INLINE void add_stretch(Reading reading, int rows, const float *x, const Stretch *stretch,
                        size_t first_chain, Lead *lead, FloatTile chains) {
    const size_t bytes = bytes_of_group(reading);
    const uint8_t *at = stretch->at + first_chain * chain_bytes(reading);
    const uint8_t *end = at + stretch->groups * bytes;
    size_t offsets[STRIP];
    UNROLLED(c, DOT_COLUMNS) offsets[slot_of(c)] = stretch->offsets[c];
    do {
        const uint8_t *ahead = lead->at;
        UNROLLED(c, DOT_COLUMNS) {
            KEEP_POINTER(ahead);
            UNROLLED(line, (int)bytes / LINE) PREFETCH_TO_L2(ahead + line * LINE);
            ahead += lead->apart;
        }
        lead->at += lead->advance;
        UNROLLED(step, steps_of_group(reading))
            add_dot_step(reading, rows, x + first_chain, at, offsets, step, chains);
        x += steps_of_group(reading) * CHAINS;
        at += bytes;
        KEEP_POINTER(at);
    } while (at < end);
}

INLINE void add_chains_in_order(const vfloat chains[DOT_VECTORS], float *totals) {
    vint transposed[DOT_VECTORS];
    UNROLLED(v, DOT_VECTORS) transposed[v] = (vint)chains[v];
    transpose_pieces(transposed);
    UNROLLED(piece, LANES / 4) {
        vfour total, chain;
        memcpy(&total, totals + piece / 2 * 4, sizeof total);
        UNROLLED(i, 4) {
            store_piece(&chain, transposed[i], piece);
            total += chain;
        }
        memcpy(totals + piece / 2 * 4, &total, sizeof total);
    }
}

INLINE void run_dot_tile(Reading reading, int rows, const Task *task, size_t row, float *totals,
                         Range spans, FloatPanel *panel, Lead lead) {
    const Shape shape = {rows, DOT_VECTORS};
    const size_t stride = task->strips * STRIP, steps = (size_t)steps_of_group(reading);
    for (size_t span = spans.first; span < spans.end; span++) {
        const FloatSpan *x = (const FloatSpan *)(task->prepared + span * task->span_stride) + row;
        find_span(reading, task, span, DOT_COLUMNS, panel);
        ROLLED_FOR(size_t turn = 0; turn < DOT_TURNS; turn++) {
            FloatTile chains;
            TILE(r, v, shape) chains[r][v] = splat(0);
            ROLLED_FOR(const Stretch *s = panel->stretches; s < panel->stretches + 2; s++) {
                const float *from = x->values + s->first_group * steps * CHAINS;
                if (s->groups) add_stretch(reading, rows, from, s, 4 * turn, &lead, chains);
            }
            UNROLLED(r, rows) add_chains_in_order(chains[r], totals + (row + (size_t)r) * stride);
        }
    }
}

/* Each row is a stream that the hardware follows, unless several share a page. Those are fetched in
 * the order of memory. */
INLINE Lead lead_of(Reading reading, const Task *task, size_t column, size_t width, Range spans) {
    const Layout *layout = task->layout;
    const size_t group = bytes_of_group(reading), row_bytes = layout->row_bytes;
    const uint8_t *row = task->packed + column * row_bytes;
    if (spans.end < layout->spans)
        return (Lead){row + spans.end * (SPAN / GROUP) * group, row_bytes, group / DOT_TURNS};
    if (spans.first || row_bytes >= PAGE || row_bytes * GROUP != layout->k * group)
        return (Lead){row + width * row_bytes, row_bytes, group / DOT_TURNS};
    return (Lead){row + width * row_bytes, group, DOT_COLUMNS * group / DOT_TURNS};
}

INLINE void run_dot_tiles(Reading reading, const Task *task, size_t first, size_t width,
                          Range spans, FloatPanel *panel) {
    const size_t end = smaller(first + width, task->columns);
    for (size_t row = 0, rows; row < task->rows; row += rows) {
        rows = tile_height(task->rows - row, DOT_ROWS);
        for (size_t column = first; column < end; column += DOT_COLUMNS) {
            const Lead lead = lead_of(reading, task, column, width, spans);
            find_columns(task, column, DOT_COLUMNS, panel);
            UNROLLED(less, DOT_ROWS)
                if (rows == (size_t)(DOT_ROWS - less))
                    run_dot_tile(reading, DOT_ROWS - less, task, row, task->totals + column, spans,
                                 panel, lead);
        }
    }
}

/* Memory is fastest along whole rows. But where those are long, the x of several tiles stays in the
 * L1 cache only for a span. */
INLINE void multiply_few(Reading reading, const Task *task) {
    const bool is_along_rows = task->rows <= DOT_ROWS || task->layout->row_bytes < PAGE;
    const size_t spans = task->layout->spans;
    const size_t width = is_along_rows ? DOT_COLUMNS : STRIP, length = is_along_rows ? spans : 1;
    FloatPanel panel;
    memset(task->totals, 0, task->rows * task->strips * STRIP * sizeof(float));
    for (size_t first = 0; first < task->columns; first += width)
        for (size_t span = 0; span < spans; span += length)
            run_dot_tiles(reading, task, first, width, (Range){span, span + length}, &panel);
}

#endif
