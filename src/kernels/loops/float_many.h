/* Float weights times many rows. A span of a panel is transposed into a slab in the L1 cache, with
 * a column in each lane, and a tile then runs one chain after another. */
#ifndef LOWGEMM_FLOAT_MANY_H
#define LOWGEMM_FLOAT_MANY_H

#include "kernels/loops/float_panel.h"

enum { CHAIN_ROWS = FP32_ROWS, CHAIN_VECTORS = FLOAT_PANEL / LANES };
enum { SLAB_CHAINS = CHAINS * STRIP / FLOAT_PANEL }; /* which take 16 KiB */

typedef vfloat ChainSlab[SLAB_CHAINS][MOST_STEPS][CHAIN_VECTORS];

/* Four chains of one group of LANES columns. */
INLINE void transpose_group(Reading reading, const uint8_t *at, const size_t *offsets, vfloat *to) {
    const int shared = reading == AS_BF16 ? 2 : 1;
    UNROLLED(load, steps_of_group(reading) / shared) {
        vint four[4];
        if (reading == AS_F16)
            transpose_f16_lanes(at + step_at(reading, load), offsets, four);
        else
            transpose_lanes(at + step_at(reading, load * shared), offsets, four);
        UNROLLED(chain, 4)
            UNROLLED(i, shared)
                to[(chain * MOST_STEPS + load * shared + i) * CHAIN_VECTORS] =
                    number_of_step(reading, four[chain], i);
    }
}

INLINE void fill_slab(Reading reading, const FloatPanel *panel, size_t first_chain,
                      ChainSlab slab) {
    ROLLED_FOR(size_t v = 0; v < CHAIN_VECTORS; v++) {
        ROLLED_FOR(const Stretch *s = panel->stretches; s < panel->stretches + 2; s++) {
            if (!s->groups) continue;
            size_t offsets[LANES];
            UNROLLED(c, LANES) offsets[c] = s->offsets[v * LANES + (size_t)c];
            const uint8_t *at = s->at + first_chain * chain_bytes(reading);
            size_t step = s->first_group * (size_t)steps_of_group(reading);
            for (size_t group = 0; group < s->groups; group++) {
                KEEP_POINTER(at);
                UNROLLED(quad, SLAB_CHAINS / 4)
                    transpose_group(reading, at + 4 * (size_t)quad * chain_bytes(reading), offsets,
                                    &slab[4 * quad][step][v]);
                at += bytes_of_group(reading);
                step += (size_t)steps_of_group(reading);
            }
        }
    }
}

/* What the tiles of one slab share. */
typedef struct {
    const float *x; /* the first row's first chain */
    size_t rows, groups;
    float *totals;
    size_t totals_stride, column;
    const Epilogue *epilogue; /* in the last span */
    /* The weights that come next: so many bytes of each of so many rows. */
    const uint8_t *ahead;
    size_t row_bytes, bytes_ahead, rows_ahead;
    size_t fetched; /* of the first of those */
} SlabPass;

/* A few lines for each chain. More at once would stall the tile until they had come. */
INLINE void fetch_ahead(SlabPass *pass) {
    enum { LINES = 3 };
    if (!pass->rows_ahead) return;
    UNROLLED(line, LINES) PREFETCH_TO_L2(pass->ahead + pass->fetched + line * LINE);
    pass->fetched += LINES * LINE;
    if (pass->fetched <= pass->bytes_ahead) return;
    pass->fetched = 0;
    pass->ahead += pass->row_bytes;
    pass->rows_ahead--;
}

/* Rows of outputs are short runs far apart, and the epilogue would wait for each. */
INLINE void fetch_outputs(const SlabPass *pass, size_t row, int rows) {
    const Epilogue *e = pass->epilogue;
    const size_t size = size_of_type(e->y->type), at = (e->first_column + pass->column) * size;
    for (size_t r = row; r < row + (size_t)rows; r++)
        UNROLLED(v, FLOAT_PANEL / STRIP)
            PREFETCH_TO_L2((const uint8_t *)output_row(e->y, e->first_row + r) + at + v * LINE);
}

/* Meanwhile it fetches an eighth of the next tile's x, from `next` on. */
INLINE void add_chain(Reading reading, Shape shape, const float *x, const vfloat *weights,
                      size_t groups, float *totals, size_t stride, const uint8_t *next) {
    const int steps = steps_of_group(reading);
    const int advance = shape.rows * (int)sizeof(FloatSpan) / (CHAINS * SPAN / GROUP);
    FloatTile chains;
    TILE(r, v, shape) chains[r][v] = splat(0);
    const float *end = x + groups * (size_t)steps;
    do {
        UNROLLED(line, (advance + LINE - 1) / LINE) PREFETCH_TO_L2(next + line * LINE);
        next += advance;
        UNROLLED(step, steps) {
            vfloat weight[CHAIN_VECTORS];
            UNROLLED(v, shape.vectors) {
                weight[v] = weights[step * CHAIN_VECTORS + v];
                KEEP(weight[v]);
            }
            UNROLLED(r, shape.rows) {
                const float *number = ((const FloatSpan *)x)[r].values + step;
                UNROLLED(v, shape.vectors)
                    chains[r][v] =
                        reading == AS_PAIRS
                            ? add_step_of(reading, chains[r][v],
                                          (vfloat)splat_int(load_raw(number, 0, 4)), weight[v])
                            : add_scaled(chains[r][v], load_factor(number), weight[v]);
            }
        }
        x += steps;
        weights += steps * CHAIN_VECTORS;
    } while (x < end);
    UNROLLED(r, shape.rows) {
        KEEP_POINTER(totals);
        UNROLLED(v, shape.vectors)
            store_float(totals + v * LANES, load_float(totals + v * LANES) + chains[r][v]);
        totals += stride;
    }
}

/* Runs whole tiles from row `row` on, and returns the first row that is left. */
INLINE size_t run_chain_tiles(Reading reading, int rows, SlabPass *pass, ChainSlab slab,
                              size_t row) {
    const size_t stride = pass->totals_stride, groups = pass->groups;
    for (; row + (size_t)rows <= pass->rows; row += (size_t)rows) {
        const float *x = ((const FloatSpan *)pass->x)[row].values;
        float *totals = pass->totals + row * stride;
        const uint8_t *next = (const uint8_t *)((const FloatSpan *)x + rows);
        if (pass->epilogue) fetch_outputs(pass, row, rows);
        ROLLED_FOR(size_t chain = 0; chain < SLAB_CHAINS; chain++) {
            fetch_ahead(pass);
            add_chain(reading, (Shape){rows, CHAIN_VECTORS}, x + chain * MOST_STEPS, *slab[chain],
                      groups, totals, stride,
                      next + chain * (size_t)rows * sizeof(FloatSpan) / CHAINS);
        }
    }
    return row;
}

INLINE void run_slab(Reading reading, SlabPass *pass, ChainSlab slab) {
    size_t row = run_chain_tiles(reading, CHAIN_ROWS, pass, slab, 0);
    UNROLLED(halving, 3)
        if (4 >> halving < CHAIN_ROWS)
            row = run_chain_tiles(reading, 4 >> halving, pass, slab, row);
}

APART void run_slab_of_floats(SlabPass *pass, ChainSlab slab) {
    run_slab(AS_F32, pass, slab);
}

/* The next panel of this span, or else the first of the next span, or of the next task. */
INLINE void look_past(Reading reading, const Task *task, size_t span, size_t first,
                      SlabPass *pass) {
    const size_t size = bytes_of_group(reading) / GROUP;
    size_t column = first + FLOAT_PANEL;
    if (column >= task->columns) {
        span = (span + 1) % task->layout->spans;
        if (span) column = 0;
    }
    pass->ahead = task->packed + column * pass->row_bytes + span * SPAN * size;
    pass->bytes_ahead = real_k_of_span(task->layout, span) * size;
    pass->rows_ahead = FLOAT_PANEL;
}

INLINE void multiply_many(Reading reading, const Task *task) {
    const size_t stride = task->strips * STRIP;
    SlabPass pass = {
        .rows = task->rows, .totals_stride = stride, .row_bytes = task->layout->row_bytes};
    FloatPanel panel;
    _Alignas(LINE) ChainSlab slab;
    memset(task->totals, 0, task->rows * stride * sizeof(float));
    for (size_t span = 0; span < task->layout->spans; span++)
        for (size_t first = 0; first < task->columns; first += FLOAT_PANEL) {
            find_columns(task, first, FLOAT_PANEL, &panel);
            pass.groups = find_span(reading, task, span, FLOAT_PANEL, &panel);
            pass.totals = task->totals + first;
            pass.column = first;
            pass.epilogue = span + 1 == task->layout->spans ? task->epilogue : NULL;
            look_past(reading, task, span, first, &pass);
            ROLLED_FOR(size_t chain = 0; chain < CHAINS; chain += SLAB_CHAINS) {
                fill_slab(reading, &panel, chain, slab);
                pass.x =
                    (const float *)(task->prepared + span * task->span_stride) + chain * MOST_STEPS;
                if (reading == AS_PAIRS)
                    run_slab(AS_PAIRS, &pass, slab);
                else
                    run_slab_of_floats(&pass, slab);
            }
            while (pass.rows_ahead) fetch_ahead(&pass);
        }
}

#endif
