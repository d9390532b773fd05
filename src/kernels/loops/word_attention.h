/* Attention over one sheet of keys, in the words of kernels/attention_int16.h. */
#ifndef LOWGEMM_WORD_ATTENTION_H
#define LOWGEMM_WORD_ATTENTION_H

#include "kernels/loops/softmax.h"
#include "kernels/loops/word_cells.h"
#include "kernels/loops/word_tiles.h"

/* More rows repay transposing the keys. */
enum { MOST_DOTTED_ROWS = 6 };

/* Few rows wait for memory, so they prefetch at an even pace: a third while they measure the cells,
 * a third while they round them, and a third in the product. Many rows leave it all to that. */
INLINE void start_rounding(const Sheet *sheet, int cache, const Runs *runs, Prefetch *ahead,
                           Rounding *rounding) {
    const Cells *cells = cache == KEYS ? &sheet->k : &sheet->v;
    const Stretches *next = &sheet->ahead[cache];
    const size_t bytes = (size_t)(next->last - next->next) * next->bytes;
    *ahead = (Prefetch){.rest = *next};
    *rounding =
        (Rounding){.cells = cells,
                   .keys = round_up(sheet->keys, LANES),
                   .blocks = (BlockScales *)(sheet->transposed + SHEET / 2 * cells->size),
                   .ahead = ahead,
                   .pace = runs->rows <= 2 * (size_t)TALL_WORD_ROWS ? bytes / SHEET / 3 : 0};
}

/* What is left for each of so many parts of the product. */
INLINE size_t pace_of_product(const Rounding *rounding, size_t parts) {
    const Stretches *next = &rounding->ahead->rest;
    const size_t bytes = (size_t)(next->last - next->next) * next->bytes;
    return (uint32_t)(bytes - 2 * rounding->pace * SHEET) / (uint32_t)parts + 1;
}

static void score_few_rows(const Sheet *sheet, const Runs *runs, Rounding *k) {
    const size_t stride = query_words(sheet->k.size),
                 vectors = divide_up(sheet->k.size, WORDS_PER_VECTOR);
    const size_t pace = pace_of_product(k, SHEET_VECTORS * runs->rows);
    vint *words = (vint *)sheet->transposed;
    for (size_t key = 0; key < k->keys; key += LANES) {
        ROUNDERS[sheet->k.type].keys(k, key, words);
        for (size_t i = 0; i < runs->count; i++)
            for (size_t row = runs->list[i].first, end = row + runs->list[i].rows; row < end;
                 row++) {
                fetch_bytes(k->ahead, pace);
                const vint dots =
                    dot_keys((const int16_t *)sheet->q + row * stride, words, vectors);
                store_float(sheet->scores + row * SHEET + key,
                            to_float(dots) * (k->steps[key / LANES] * sheet->q_steps[row]));
            }
    }
}

static void score_many_rows(const Sheet *sheet, const Runs *runs, Rounding *k) {
    const size_t vectors = divide_up(sheet->k.size, WORDS_PER_VECTOR);
    vint *words = (vint *)sheet->transposed, *panel = (vint *)sheet->slab;
    WordProduct product = {
        .a = sheet->q,
        .a_stride = query_words(sheet->k.size),
        .pairs = vectors * LANES,
        .panel = panel,
        .c_stride = SHEET_VECTORS,
        .row_steps = sheet->q_steps,
        .ahead = k->ahead,
        .pace = pace_of_product(k, SHEET_VECTORS * divide_up(runs->rows, TALL_WORD_ROWS))};
    for (size_t first = 0; first < k->keys; first += CELL_PANEL) {
        product.columns = smaller(CELL_PANEL, k->keys - first);
        for (size_t key = 0; key < product.columns; key += LANES) {
            ROUNDERS[sheet->k.type].keys(k, first + key, words);
            transpose_words(words, vectors, panel + key / LANES);
        }
        product.c = (vfloat *)(sheet->scores + first);
        product.column_steps = k->steps + first / LANES;
        multiply_words(&product, runs);
    }
}

/* A value that is not finite spoils the rows that see it, and has no weight in the others. */
static void set_bad_values_aside(const Sheet *sheet, Rounding *v) {
    vint largest = splat_int(0);
    UNROLLED(i, SHEET_VECTORS) largest = larger_int(largest, (vint)v->steps[i]);
    if (largest_lane(to_float(largest & INFINITY_BITS)) < (float)INFINITY_BITS) return;
    for (size_t key = 0; key < SHEET; key++) {
        if (__builtin_isfinite(v->steps[key / LANES][key % LANES])) continue;
        v->steps[key / LANES][key % LANES] = 0;
        for (size_t row = 0; row < sheet->rows; row++)
            if (sheet->visibilities[row].visible >> key & 1)
                sheet->running.divisors[row * DIVISOR_LANES] = __builtin_nanf("");
    }
}

/* Turns the p of up to LANES rows into words, in place. Returns the rows' steps. */
APART vfloat round_weights(vfloat *scores, size_t rows, const vfloat *value_steps) {
    enum { PARTS = SUM_LANES / LANES };
    vint largest[LANES], totals[LANES];
    UNROLLED(r, LANES) largest[r] = totals[r] = splat_int(0);
    for (size_t r = 0; r < rows; r++) {
        vfloat *row = scores + r * SHEET_VECTORS, sums[PARTS], top = splat(LEAST_WEIGHT);
        UNROLLED(v, PARTS) {
            vfloat u[4];
            UNROLLED(i, 4) u[i] = row[v + i * PARTS] *= value_steps[v + i * PARTS];
            sums[v] = (u[0] + u[1]) + (u[2] + u[3]);
            top =
                larger_float(top, larger_float(larger_float(u[0], u[1]), larger_float(u[2], u[3])));
        }
        largest[r] = (vint)top, totals[r] = fold_sixteen(sums);
    }
    const vfloat total = (vfloat)fold_each(FLOAT_SUM, totals);
    const vfloat up =
        1 / larger_float((vfloat)fold_each(FLOAT_MAXIMUM, largest) * (1.0f / (float)MOST_WEIGHT),
                         total * (1.0f / (float)WEIGHT_TOTAL));
    for (size_t r = 0; r < rows; r++) {
        vfloat *row = scores + r * SHEET_VECTORS;
        vint sum = splat_int(0);
        UNROLLED(v, SHEET_VECTORS / 2) {
            const vint words = narrow_to_words(round_to_int(row[2 * v] * up[r]),
                                               round_to_int(row[2 * v + 1] * up[r]));
            store_int(row + v, words);
            sum = add_word_products(sum, words, splat_int(0x00010001));
        }
        totals[r] = sum;
    }
    return total / larger_float(to_float(fold_each(INT_SUM, totals)), splat(1));
}

static void add_rounded_values(const Sheet *sheet, const Runs *runs, Rounding *v) {
    const size_t size = sheet->v.size;
    float steps[MOST_SHEET_ROWS + LANES];
    WordProduct product = {
        .a = (const int16_t *)sheet->scores,
        .a_stride = SHEET * sizeof(float) / sizeof(int16_t),
        .pairs = round_up(sheet->keys, WORDS_PER_VECTOR) / 2,
        .panel = (const vint *)sheet->slab,
        .c_stride = round_up(size, SUM_STEP) / LANES,
        .row_steps = steps,
        .rescales = sheet->rescales,
        .ahead = v->ahead,
        .pace = pace_of_product(v, size / LANES * divide_up(runs->rows, TALL_WORD_ROWS))};
    ROUNDERS[sheet->v.type].values(v, (vint *)sheet->slab);
    set_bad_values_aside(sheet, v);
    for (size_t i = 0; i < runs->count; i++)
        for (size_t row = runs->list[i].first, end = row + runs->list[i].rows; row < end;
             row += LANES) {
            const size_t rows = smaller(LANES, end - row);
            weigh_rows(sheet, row, rows);
            store_float(steps + row, round_weights((vfloat *)sheet->scores + row * SHEET_VECTORS,
                                                   rows, v->steps));
        }
    for (size_t first = 0; first < size; first += CELL_PANEL, product.panel += VALUE_PANEL) {
        product.c = (vfloat *)(sheet->running.sums + first);
        product.columns = smaller(CELL_PANEL, size - first);
        multiply_words(&product, runs);
    }
}

static void attend_in_words(const Sheet *sheet) {
    Runs runs;
    Prefetch ahead;
    Rounding rounding;
    find_runs(sheet, &runs);
    if (!runs.count) return;
    start_rounding(sheet, KEYS, &runs, &ahead, &rounding);
    (runs.rows <= MOST_DOTTED_ROWS ? score_few_rows : score_many_rows)(sheet, &runs, &rounding);
    catch_up(&ahead);
    start_rounding(sheet, VALUES, &runs, &ahead, &rounding);
    add_rounded_values(sheet, &runs, &rounding);
    catch_up(&ahead);
}

#endif
