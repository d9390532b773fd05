/* Attention over one sheet of keys, in the words of kernels/attention_int16.h. */
#ifndef LOWGEMM_WORD_ATTENTION_H
#define LOWGEMM_WORD_ATTENTION_H

#include "kernels/loops/softmax.h"
#include "kernels/loops/word_streams.h"

/* More rows repay storing the words. */
static const size_t MOST_STREAMED_ROWS[CACHES] = {2 * (size_t)STREAM_ROWS, STREAM_ROWS};

/* Few rows wait for memory, so they prefetch at an even pace: a quarter in each pass over the
 * cells, and the rest in the product. Many rows leave it all to that. */
INLINE void start_rounding(const Sheet *sheet, int cache, const Runs *runs, Prefetch *ahead,
                           Rounding *rounding) {
    *ahead = (Prefetch){.rest = sheet->ahead[cache]};
    rounding->cells = cache == KEYS ? &sheet->k : &sheet->v;
    rounding->keys = round_up(sheet->keys, KEY_BATCH);
    rounding->room = sheet->transposed;
    rounding->ahead = ahead;
    rounding->pace =
        runs->rows <= 2 * (size_t)TALL_WORD_ROWS ? bytes_of(&ahead->rest) / SHEET / 4 : 0;
    UNROLLED(v, SHEET_VECTORS) rounding->steps[v] = splat(0);
}

/* What those passes leave for each of so many parts of the product. */
INLINE size_t pace_after(size_t passes, const Stretches *all, const Rounding *rounding,
                         size_t parts) {
    return (uint32_t)(bytes_of(all) - passes * rounding->pace * SHEET) / (uint32_t)parts + 1;
}

static void score_words(const Sheet *sheet, const Runs *runs, Rounding *k) {
    const lowgemm_type type = sheet->k.type, batch_type = is_quantized(type) ? type : LOWGEMM_F32;
    const size_t size = sheet->k.size, vectors = divide_up(size, WORDS_PER_VECTOR);
    Stream *const *streams = STREAMS[KEYS][batch_type];
    WordProduct product = {.a = sheet->q,
                           .a_stride = query_words(size),
                           .c = (vfloat *)sheet->scores,
                           .c_stride = SHEET_VECTORS,
                           .row_steps = sheet->q_steps,
                           .ahead = k->ahead};
    if (runs->rows <= MOST_STREAMED_ROWS[KEYS] && *streams) {
        product.pace = pace_after(1, &sheet->ahead[KEYS], k,
                                  SHEET / STREAM_KEYS * divide_up(runs->rows, STREAM_ROWS));
        for (size_t key = 0; key < k->keys; key += LANES) {
            if (key % KEY_BATCH == 0) ROUNDERS[type].measure_keys(k, key);
            stream_runs(streams, &product, k, runs, key);
        }
        return;
    }
    vint *words = (vint *)(sheet->transposed + KEY_BATCH * size), *panel = (vint *)sheet->slab;
    product.pace = pace_after(2, &sheet->ahead[KEYS], k,
                              SHEET_VECTORS * divide_up(runs->rows, TALL_WORD_ROWS));
    product.pairs = vectors * LANES;
    product.panel = panel;
    product.strip_stride = (product.pairs + 1) * VECTORS_PER_STRIP;
    for (size_t first = 0; first < k->keys; first += CELL_PANEL) {
        product.columns = smaller(CELL_PANEL, k->keys - first);
        for (size_t key = 0; key < product.columns; key += LANES) {
            if (key % KEY_BATCH == 0) ROUNDERS[type].measure_keys(k, first + key);
            ROUNDERS[batch_type].round_keys(k, first + key, words);
            transpose_words(words, vectors,
                            panel + key / STRIP * product.strip_stride + key % STRIP / LANES);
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
    if (!is_any_set((largest & INFINITY_BITS) == INFINITY_BITS)) return;
    for (size_t key = 0; key < SHEET; key++) {
        if (__builtin_isfinite(v->steps[key / LANES][key % LANES])) continue;
        v->steps[key / LANES][key % LANES] = 0;
        for (size_t row = 0; row < sheet->rows; row++)
            if (sheet->visibilities[row].visible >> key & 1)
                sheet->running.divisors[row * DIVISOR_LANES] = __builtin_nanf("");
    }
}

/* Turns the p of up to LANES rows into words, in place. Returns the rows' steps. */
APART vfloat round_weights(vfloat *scores, size_t rows, const Rounding *values) {
    enum { PARTS = SUM_LANES / LANES };
    vint largest[LANES], totals[LANES], loads[LANES];
    UNROLLED(r, LANES) largest[r] = totals[r] = loads[r] = splat_int(0);
    for (size_t r = 0; r < rows; r++) {
        vfloat *row = scores + r * SHEET_VECTORS, sums[PARTS], load[PARTS],
               top = splat(LEAST_WEIGHT);
        UNROLLED(v, PARTS) {
            vfloat u[4];
            load[v] = splat(0);
            UNROLLED(i, 4) {
                u[i] = row[v + i * PARTS] *= values->steps[v + i * PARTS];
                load[v] = multiply_add(u[i], values->peaks[v + i * PARTS], load[v]);
            }
            sums[v] = (u[0] + u[1]) + (u[2] + u[3]);
            top =
                larger_float(top, larger_float(larger_float(u[0], u[1]), larger_float(u[2], u[3])));
        }
        largest[r] = (vint)top, totals[r] = fold_sixteen(sums), loads[r] = fold_sixteen(load);
    }
    const vfloat total = (vfloat)fold_each(FLOAT_SUM, totals);
    const vfloat up =
        1 / larger_float((vfloat)fold_each(FLOAT_MAXIMUM, largest) * (1.0f / (float)MOST_WEIGHT),
                         (vfloat)fold_each(FLOAT_SUM, loads) * (PEAK_UNIT / (float)MOST_SUM));
    for (size_t r = 0; r < rows; r++) {
        vfloat *row = scores + r * SHEET_VECTORS;
        vint sum = splat_int(0);
        UNROLLED(v, SHEET_VECTORS) {
            const vint weights = round_to_int(row[v] * up[r]);
            store_u16((int16_t *)row + v * LANES, weights);
            sum += weights;
        }
        totals[r] = sum;
    }
    return total / larger_float(to_float(fold_each(INT_SUM, totals)), splat(1));
}

static void add_words(const Sheet *sheet, const Runs *runs, Rounding *v, const float *steps) {
    const size_t size = sheet->v.size;
    Stream *const *streams = STREAMS[VALUES][sheet->v.type];
    WordProduct product = {.a = (const int16_t *)sheet->scores,
                           .a_stride = WEIGHT_STRIDE,
                           .c = (vfloat *)sheet->running.sums,
                           .c_stride = round_up(size, SUM_STEP) / LANES,
                           .row_steps = steps,
                           .rescales = sheet->rescales,
                           .ahead = v->ahead};
    if (runs->rows <= MOST_STREAMED_ROWS[VALUES] && *streams && size % WORDS_PER_VECTOR == 0) {
        product.pace = pace_after(1, &sheet->ahead[VALUES], v,
                                  size / WORDS_PER_VECTOR * (SHEET / KEY_BATCH) *
                                      divide_up(runs->rows, STREAM_ROWS));
        for (size_t column = 0; column < size; column += WORDS_PER_VECTOR)
            stream_runs(streams, &product, v, runs, column);
        return;
    }
    product.pace = pace_after(2, &sheet->ahead[VALUES], v,
                              size / LANES * divide_up(runs->rows, TALL_WORD_ROWS));
    product.pairs = v->keys / 2;
    product.strip_stride = VALUE_STRIP;
    ROUNDERS[sheet->v.type].round_values(v, (vint *)sheet->slab);
    for (size_t first = 0; first < size; first += CELL_PANEL) {
        product.panel = (const vint *)sheet->slab + first / STRIP * VALUE_STRIP;
        product.c = (vfloat *)(sheet->running.sums + first);
        product.columns = smaller(CELL_PANEL, size - first);
        multiply_words(&product, runs);
    }
}

static void attend_in_words(const Sheet *sheet) {
    Runs runs;
    Prefetch ahead;
    Rounding rounding;
    float steps[MOST_SHEET_ROWS + LANES];
    find_runs(sheet, &runs);
    if (!runs.count) return;
    start_rounding(sheet, KEYS, &runs, &ahead, &rounding);
    score_words(sheet, &runs, &rounding);
    catch_up(&ahead);

    start_rounding(sheet, VALUES, &runs, &ahead, &rounding);
    ROUNDERS[sheet->v.type].measure_values(&rounding);
    set_bad_values_aside(sheet, &rounding);
    for (size_t i = 0; i < runs.count; i++)
        for (size_t row = runs.list[i].first, end = row + runs.list[i].rows; row < end;
             row += LANES) {
            const size_t rows = smaller(LANES, end - row);
            weigh_rows(sheet, row, rows);
            store_float(steps + row, round_weights((vfloat *)sheet->scores + row * SHEET_VECTORS,
                                                   rows, &rounding));
        }
    add_words(sheet, &runs, &rounding, steps);
    catch_up(&ahead);
}

#endif
