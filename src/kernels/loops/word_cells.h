/* Rounds attention's queries, keys and values to words. Integer sums have the same bits in any
 * order, so each type's words lie in the order that costs it least, and the other side follows.
 *
 *     keys     [vector of words][LANES keys]
 *     values   [strip of columns][pair of keys][STRIP]      a lane has both keys' words
 */
#ifndef LOWGEMM_WORD_CELLS_H
#define LOWGEMM_WORD_CELLS_H

#include "kernels/loops/cells.h"
#include "kernels/loops/word_steps.h"

enum { BLOCK_VECTORS = KV_BLOCK / WORDS_PER_VECTOR };

/* In vectors. One line more than it needs keeps the strips in different sets of the cache. */
enum { VALUE_STRIP = (SHEET / 2 + 1) * VECTORS_PER_STRIP };

/* Float keys are widened once, so many at a time, and wait in the L1 cache for their steps. */
enum { KEY_BATCH = 16 };

/* A sheet's k or v on its way to words. */
typedef struct {
    vfloat steps[SHEET / LANES], peaks[SHEET / LANES];
    float inverses[SHEET]; /* of float rows' steps */
    size_t wide_offsets[KEY_BATCH];
    const Cells *cells;
    Cells batch;
    size_t keys; /* a multiple of KEY_BATCH */
    void *room;  /* for BlockScales, or for a batch of floats */
    Prefetch *ahead;
    size_t pace; /* the bytes that a pass over a key prefetches */
} Rounding;

INLINE Cells rows_from(const Cells *cells, size_t key) {
    return (Cells){cells->base, cells->offsets + key, cells->size, cells->type};
}

INLINE vint round_floats(lowgemm_type type, bool as_blocks, const uint8_t *row, size_t i,
                         size_t size, vfloat up) {
    const vint first = round_to_word(load_elements(type, row, i), up);
    const vint second =
        round_to_word(ends_halfway(i, size) ? splat(0) : load_elements(type, row, i + LANES), up);
    const uint32_t shift = bits_of_float(WORD_SHIFT);
    return as_blocks ? narrow_to_words(first - shift, second - shift) : pair_up(first, second);
}

INLINE vfloat nan_unless_finite(vfloat x) {
    return x + x * 0;
}

static void round_queries(float *q, size_t rows, size_t size, lowgemm_type k_type, float *steps) {
    for (size_t first = 0; first < rows; first += LANES) {
        size_t offsets[LANES];
        for (size_t r = 0; r < LANES; r++)
            offsets[r] = smaller(first + r, rows - 1) * size * sizeof *q;
        const Cells cells = {(const uint8_t *)q, offsets, size, LOWGEMM_F32};
        const vfloat found = steps_of_keys(LOWGEMM_F32, &cells, q, &(Prefetch){0}, 0),
                     up = 1 / found;
        store_float(steps + first, nan_unless_finite(found));
        for (size_t r = 0; r < smaller(LANES, rows - first); r++)
            for (size_t i = 0; i < size; i += WORDS_PER_VECTOR)
                store_int((int16_t *)q + (first + r) * query_words(size) + i,
                          round_floats(LOWGEMM_F32, is_quantized(k_type), cells.base + offsets[r],
                                       i, size, splat(up[r])));
    }
}

INLINE void measure_blocks(lowgemm_type type, int cache, Rounding *rounding) {
    gather_scales(type, rounding->cells, rounding->keys, rounding->room, rounding->ahead,
                  rounding->pace);
    for (size_t key = 0; key < rounding->keys; key += LANES) {
        const vfloat steps =
            steps_of_blocks(type, cache, rounding->room, rounding->cells->size / KV_BLOCK, key);
        rounding->steps[key / LANES] = cache == KEYS ? nan_unless_finite(steps) : steps;
    }
}

/* Makes the next batch ready. A step is NaN unless its key is finite. */
INLINE void measure_keys_of(lowgemm_type type, Rounding *k, size_t first) {
    k->batch = rows_from(k->cells, first);
    if (is_quantized(type)) {
        if (!first) measure_blocks(type, KEYS, k);
        return;
    }
    const size_t size = k->batch.size;
    ROLLED_FOR(size_t key = 0; key < KEY_BATCH; key += LANES) {
        const Cells cells = rows_from(&k->batch, key);
        const vfloat steps =
            steps_of_keys(type, &cells, (float *)k->room + key * size, k->ahead, k->pace);
        k->steps[(first + key) / LANES] = nan_unless_finite(steps);
        store_float(k->inverses + first + key, 1 / steps);
    }
    if (type == LOWGEMM_F32) return;
    for (size_t key = 0; key < KEY_BATCH && !first; key++)
        k->wide_offsets[key] = key * size * sizeof(float);
    k->batch = (Cells){k->room, k->wide_offsets, size, LOWGEMM_F32};
}

INLINE void measure_values_of(lowgemm_type type, Rounding *v) {
    UNROLLED(i, SHEET / LANES) v->peaks[i] = splat(BLOCK_PEAK);
    if (is_quantized(type)) measure_blocks(type, VALUES, v);
    for (size_t key = 0; key < v->keys && !is_quantized(type); key += LANES) {
        const Cells cells = rows_from(v->cells, key);
        const Extents extents = find_extents(type, &cells, v->ahead, v->pace);
        const vfloat steps = steps_of_values(extents), inverses = 1 / steps;
        const vfloat peaks = extents.larger * inverses * FLOAT_PEAK;
        v->steps[key / LANES] = steps;
        v->peaks[key / LANES] = choose_float(peaks > 0, peaks, splat(0)); /* never NaN */
        store_float(v->inverses + key, inverses);
    }
}

/* One vector of words, from element `within` of a block on. */
INLINE vint round_codes(lowgemm_type type, const uint8_t *block, int within,
                        const BlockScales *scales, size_t key) {
    const vint words =
        scale_words(load_code_words(type, block, within), splat_int(scales->multipliers[key]));
    if (!block_form(type).has_minimum) return words;
    return (vint)((vwords)words + (vwords)splat_int(scales->offsets[key]));
}

/* The vectors of words that the loops take from a key at once. */
INLINE int unit_vectors(lowgemm_type type) {
    return is_quantized(type) ? BLOCK_VECTORS : 1;
}

INLINE vint key_words(lowgemm_type type, const Rounding *k, const uint8_t *row, size_t key,
                      size_t unit, int vector, size_t size) {
    if (!is_quantized(type))
        return round_floats(type, false, row, unit * WORDS_PER_VECTOR, size,
                            splat(k->inverses[key]));
    return round_codes(type, row + unit * cell_bytes(type, KV_BLOCK), vector * WORDS_PER_VECTOR,
                       (const BlockScales *)k->room + unit, key);
}

/* LANES keys of the batch. */
INLINE void round_keys_of(lowgemm_type type, const Rounding *k, size_t first, vint *room) {
    const int vectors = unit_vectors(type);
    const size_t size = k->batch.size, units = divide_up(size, (size_t)vectors * WORDS_PER_VECTOR);
    ROLLED_FOR(size_t key = first; key < first + LANES; key += 4) {
        fetch_bytes(k->ahead, 4 * k->pace);
        const FourRows rows = four_rows(&k->batch, key % KEY_BATCH);
        vint *to = room + (key - first);
        for (size_t unit = 0; unit < units; unit++, to += (size_t)vectors * LANES)
            TILE(r, v, ((Shape){4, vectors}))
                to[v * LANES + r] = key_words(type, k, rows.of[r], key + (size_t)r, unit, v, size);
    }
}

/* Two values' words for 2 * LANES columns, or for floats with a `count` of 1 for the first half.
 * The columns start at element `within` of a block, which for floats is a mere distance. */
INLINE void value_pairs(lowgemm_type type, const Rounding *v, const uint8_t *const rows[2],
                        size_t key, size_t block, int within, int count, vint pairs[2]) {
    const size_t at = block * cell_bytes(type, KV_BLOCK);
    vint words[2];
    if (is_quantized(type)) {
        UNROLLED(r, 2)
            words[r] = round_codes(type, rows[r] + at, within, (const BlockScales *)v->room + block,
                                   key + (size_t)r);
        UNROLLED(i, 2) pairs[i] = as_pairs(zip_words(words[0], words[1], i));
        return;
    }
    UNROLLED(i, count) {
        UNROLLED(r, 2)
            words[r] =
                round_to_word(load_elements(type, rows[r] + at, (size_t)within + (size_t)i * LANES),
                              splat(v->inverses[key + (size_t)r]));
        pairs[i] = pair_up(words[0], words[1]);
    }
}

/* So many columns of four values. */
INLINE void round_columns(lowgemm_type type, const Rounding *v, const FourRows *rows, size_t key,
                          size_t block, int columns, vint *to) {
    const int count = columns < WORDS_PER_VECTOR ? 1 : 2;
    TILE(pair, part, ((Shape){2, columns / LANES / count})) {
        vint pairs[2];
        value_pairs(type, v, rows->of + 2 * pair, key + 2 * (size_t)pair, block,
                    part * WORDS_PER_VECTOR, count, pairs);
        UNROLLED(i, count) {
            const int vector = 2 * part + i;
            to[vector / VECTORS_PER_STRIP * VALUE_STRIP + pair * VECTORS_PER_STRIP +
               vector % VECTORS_PER_STRIP] = pairs[i];
        }
    }
}

INLINE void round_values_of(lowgemm_type type, const Rounding *v, vint *room) {
    const size_t size = v->cells->size;
    for (size_t key = 0; key < v->keys; key += 4) {
        fetch_bytes(v->ahead, 4 * v->pace);
        const FourRows rows = four_rows(v->cells, key);
        vint *to = room + key / 2 * VECTORS_PER_STRIP;
        size_t block = 0;
        for (; block < size / KV_BLOCK; block++, to += (size_t)KV_BLOCK / STRIP * VALUE_STRIP)
            round_columns(type, v, &rows, key, block, KV_BLOCK, to);
        if (!is_quantized(type) && size % KV_BLOCK)
            round_columns(type, v, &rows, key, block, HEAD_STEP, to);
    }
}

/* A batch is never of a narrow float type, so those need no round_keys. */
#define DEFINE_ROUNDER(name)                                                                       \
    static void measure_##name##_keys(Rounding *k, size_t first) {                                 \
        measure_keys_of(LOWGEMM_##name, k, first);                                                 \
    }                                                                                              \
    static void round_##name##_keys(const Rounding *k, size_t first, vint *room) {                 \
        if (LOWGEMM_##name == LOWGEMM_F32 || is_quantized(LOWGEMM_##name))                         \
            round_keys_of(LOWGEMM_##name, k, first, room);                                         \
    }                                                                                              \
    static void measure_##name##_values(Rounding *v) {                                             \
        measure_values_of(LOWGEMM_##name, v);                                                      \
    }                                                                                              \
    static void round_##name##_values(const Rounding *v, vint *room) {                             \
        round_values_of(LOWGEMM_##name, v, room);                                                  \
    }
FOR_EACH_CACHE_TYPE(DEFINE_ROUNDER)

#define ROUNDER_ENTRY(name)                                                                        \
    [LOWGEMM_##name] = {measure_##name##_keys, round_##name##_keys, measure_##name##_values,       \
                        round_##name##_values},
static const struct {
    void (*measure_keys)(Rounding *k, size_t first);
    void (*round_keys)(const Rounding *k, size_t first, vint *room);
    void (*measure_values)(Rounding *v);
    void (*round_values)(const Rounding *v, vint *room);
} ROUNDERS[] = {FOR_EACH_CACHE_TYPE(ROUNDER_ENTRY)};

#endif
