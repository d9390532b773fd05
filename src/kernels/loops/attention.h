/* Attention over one sheet of keys: scores = q * k^T, their softmax, and sums += weights * v. */
#ifndef LOWGEMM_LOOPS_ATTENTION_H
#define LOWGEMM_LOOPS_ATTENTION_H

#include "kernels/loops/panel_tiles.h"
#include "kernels/loops/softmax.h"
#include "kernels/loops/transpose.h"

/* Reading the cache is over too soon to prefetch in without stalling, so many rows leave that to
 * their tiles. */
INLINE Prefetch *while_reading(const Runs *runs, Prefetch *ahead, Prefetch *nothing) {
    return runs->rows <= 4 * TALL_ROWS ? ahead : nothing;
}

static void multiply_runs(const PanelProduct *product, const Runs *runs) {
    for (size_t i = 0; i < runs->count; i++)
        multiply_panel(product, runs->list[i].first, runs->list[i].rows);
}

static void score_keys(const Sheet *sheet, const Runs *runs) {
    const size_t size = sheet->k.size;
    Prefetch ahead = {.rest = sheet->ahead[KEYS]}, nothing = {0};
    Prefetch *early = while_reading(runs, &ahead, &nothing);
    size_t offsets[SHEET];
    const Cells k =
        is_common(sheet->k.type) ? sheet->k : widen_cells(&sheet->k, offsets, sheet->slab, early);
    PanelProduct product = {
        .a = sheet->q, .a_stride = size, .steps = size, .c_stride = SHEET_VECTORS, .ahead = &ahead};
    for (size_t key = 0; key < sheet->keys; key += CELL_PANEL) {
        product.c = (vfloat *)(sheet->scores + key);
        product.columns = smaller(CELL_PANEL, sheet->keys - key);
        product.panel = transpose_keys(&k, key, (vint *)sheet->transposed, early);
        if (!has_few_rows_tile(product.panel.source, runs->rows))
            product.panel = widen(&product.panel, CELL_PANEL, size, (vfloat *)sheet->slab, early);
        multiply_runs(&product, runs);
    }
    catch_up(&ahead);
}

static bool is_finite(const vfloat *slab, size_t steps) {
    vsigned infinite = {0};
    for (size_t i = 0; i < steps * CELL_VECTORS; i++)
        infinite |= ((vint)slab[i] & INFINITY_BITS) == INFINITY_BITS;
    return !is_any_set(infinite);
}

/* Zero times infinity or NaN is NaN. So where a slab holds those, a row must leave out the keys
 * that it does not see. Otherwise these are the tile's operations. */
static void multiply_visible(const PanelProduct *product, size_t row, uint64_t visible) {
    const float *weights = product->a + row * product->a_stride;
    const vfloat *slab = (const vfloat *)product->panel.base;
    vfloat totals[CELL_VECTORS] = {0}, *c = product->c + row * product->c_stride;
    for (size_t key = 0; key < product->steps; key++, slab += CELL_VECTORS)
        if (visible >> key & 1)
            UNROLLED(v, CELL_VECTORS)
                totals[v] = multiply_add(splat(weights[key]), slab[v], totals[v]);
    for (size_t v = 0; v * LANES < product->columns; v++)
        c[v] = multiply_add(c[v], splat(product->rescales[row]), totals[v]);
}

static void add_values(const Sheet *sheet, const Runs *runs) {
    const size_t size = sheet->v.size, steps = round_up(sheet->keys, STEPS);
    const bool some_hidden = ~runs->seen_by_all & first_keys(steps);
    vfloat *slab = (vfloat *)sheet->slab;
    Prefetch ahead = {.rest = sheet->ahead[VALUES]}, nothing = {0};
    Prefetch *early = while_reading(runs, &ahead, &nothing);
    size_t offsets[SHEET];
    const Cells v = is_common(sheet->v.type)
                        ? sheet->v
                        : widen_cells(&sheet->v, offsets, sheet->transposed, early);
    const Source source = source_of_values(v.type);
    PanelProduct product = {.a = sheet->scores,
                            .a_stride = SHEET,
                            .steps = steps,
                            .c_stride = round_up(size, SUM_STEP) / LANES,
                            .rescales = sheet->rescales,
                            .ahead = &ahead};
    for (size_t first = 0; first < size; first += CELL_PANEL) {
        product.c = (vfloat *)(sheet->running.sums + first);
        product.columns = smaller(CELL_PANEL, size - first);
        product.panel = (Panel){source, v.base, v.offsets, first};
        if (some_hidden || product.columns < CELL_PANEL || !has_few_rows_tile(source, runs->rows))
            product.panel = widen(&product.panel, product.columns, steps, slab, early);
        if (!some_hidden || is_finite(slab, steps))
            multiply_runs(&product, runs);
        else
            for (size_t row = 0; row < sheet->rows; row++)
                if (sheet->visibilities[row].visible)
                    multiply_visible(&product, row, sheet->visibilities[row].visible);
    }
    catch_up(&ahead);
}

static void attend(const Sheet *sheet) {
    Runs runs;
    find_runs(sheet, &runs);
    if (!runs.count) return;
    score_keys(sheet, &runs);
    for (size_t i = 0; i < runs.count; i++)
        for (size_t done = 0, rows = runs.list[i].rows; done < rows; done += LANES)
            weigh_rows(sheet, runs.list[i].first + done, smaller(LANES, rows - done));
    add_values(sheet, &runs);
}

#endif
