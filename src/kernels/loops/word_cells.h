/* Rounds attention's queries, keys and values to words. Integer sums have the same bits in any
 * order, so each type's words lie in the order that costs it least, and the other side follows.
 *
 *     keys     [vector of words][LANES keys]
 *     values   [panel][pair of keys][CELL_VECTORS]      both keys' words for a column in each lane
 */
#ifndef LOWGEMM_WORD_CELLS_H
#define LOWGEMM_WORD_CELLS_H

#include "kernels/loops/cells.h"
#include "kernels/loops/word_steps.h"

enum { BLOCK_VECTORS = KV_BLOCK / WORDS_PER_VECTOR, VALUE_PANEL = SHEET / 2 * CELL_VECTORS };

/* A sheet's k or v on its way to words. */
typedef struct {
    const Cells *cells;
    size_t keys; /* a multiple of LANES */
    vfloat steps[SHEET / LANES];
    BlockScales *blocks;
    Prefetch *ahead;
    size_t pace; /* the bytes that a pass over a key prefetches */
} Rounding;

INLINE Cells rows_from(const Cells *cells, size_t key) {
    return (Cells){cells->base, cells->offsets + key, cells->size, cells->type};
}

INLINE void round_float_row(lowgemm_type type, bool as_blocks, const uint8_t *row, size_t size,
                            vfloat up, uint8_t *to, size_t stride) {
    for (size_t i = 0; i < size; i += WORDS_PER_VECTOR, to += stride) {
        const vint first = round_to_word(load_elements(type, row, i), up);
        const vint second = round_to_word(
            ends_halfway(i, size) ? splat(0) : load_elements(type, row, i + LANES), up);
        const uint32_t shift = bits_of_float(WORD_SHIFT);
        store_int(to, as_blocks ? narrow_to_words(first - shift, second - shift)
                                : pair_up(first, second));
    }
}

static void round_queries(float *q, size_t rows, size_t size, lowgemm_type k_type, float *steps) {
    for (size_t first = 0; first < rows; first += LANES) {
        size_t offsets[LANES];
        for (size_t r = 0; r < LANES; r++)
            offsets[r] = smaller(first + r, rows - 1) * size * sizeof *q;
        const Cells cells = {(const uint8_t *)q, offsets, size, LOWGEMM_F32};
        const vfloat found = steps_of_keys(LOWGEMM_F32, &cells, &(Prefetch){0}, 0), up = 1 / found;
        store_float(steps + first, found + found * 0);
        for (size_t r = 0; r < smaller(LANES, rows - first); r++)
            round_float_row(
                LOWGEMM_F32, is_quantized(k_type), cells.base + offsets[r], size, splat(up[r]),
                (uint8_t *)q + (first + r) * query_words(size) * sizeof(int16_t), sizeof(vint));
    }
}

INLINE void round_block(lowgemm_type type, const uint8_t *block, const BlockScales *scales,
                        size_t key, vint words[BLOCK_VECTORS]) {
    UNROLLED(v, BLOCK_VECTORS) {
        words[v] = scale_words(load_code_words(type, block, v * WORDS_PER_VECTOR),
                               splat_int(scales->multipliers[key]));
        if (block_form(type).has_minimum)
            words[v] = (vint)((vwords)words[v] + (vwords)splat_int(scales->offsets[key]));
    }
}

/* Each step waits long for its square root and inverse, so a sheet's are found together. */
INLINE void measure_blocks(lowgemm_type type, int cache, Rounding *rounding) {
    gather_scales(type, rounding->cells, rounding->keys, rounding->blocks);
    for (size_t key = 0; key < rounding->keys; key += LANES) {
        fetch_bytes(rounding->ahead, LANES * rounding->pace);
        rounding->steps[key / LANES] =
            steps_of_blocks(type, cache, rounding->blocks, rounding->cells->size / KV_BLOCK, key);
    }
}

/* LANES keys. A step is NaN unless its key is finite. */
INLINE void round_keys_of(lowgemm_type type, Rounding *k, size_t first, vint *room) {
    const Cells rows = rows_from(k->cells, first);
    vfloat *steps = &k->steps[first / LANES];
    if (!is_quantized(type))
        *steps = steps_of_keys(type, &rows, k->ahead, k->pace);
    else if (!first)
        measure_blocks(type, KEYS, k);
    *steps += *steps * 0;
    const vfloat up = 1 / *steps;
    const BlockScales *blocks = k->blocks, *end = blocks + rows.size / KV_BLOCK;
    ROLLED for (size_t key = 0; key < LANES; key++) {
        const uint8_t *row = rows.base + rows.offsets[key];
        vint *to = room + key;
        fetch_bytes(k->ahead, k->pace);
        if (!is_quantized(type))
            round_float_row(type, false, row, rows.size, splat(up[key]), (uint8_t *)to,
                            LANES * sizeof *to);
        else
            for (const BlockScales *scales = blocks; scales < end; scales++) {
                vint words[BLOCK_VECTORS];
                round_block(type, row, scales, first + key, words);
                UNROLLED(v, BLOCK_VECTORS) to[v * LANES] = words[v];
                row += cell_bytes(type, KV_BLOCK), to += BLOCK_VECTORS * (size_t)LANES;
            }
    }
}

/* Where narrow_to_words() puts the weights of an even key and the next. */
INLINE size_t pair_of(size_t key) {
    return key / WORDS_PER_VECTOR * LANES + key % LANES / 4 * 4 + key / LANES % 2 * 2 + key % 4 / 2;
}

INLINE vint *value_at(vint *pair, size_t column) {
    return pair + column / CELL_PANEL * VALUE_PANEL + column % CELL_PANEL / LANES;
}

INLINE void pair_floats(lowgemm_type type, const uint8_t *const rows[2], size_t size,
                        const vfloat up[2], vint *pair) {
    for (size_t first = 0; first < size; first += HEAD_STEP) {
        vint *to = value_at(pair, first);
        UNROLLED(v, HEAD_STEP / LANES) {
            const size_t i = first + (size_t)v * LANES;
            to[v] = pair_up(round_to_word(load_elements(type, rows[0], i), up[0]),
                            round_to_word(load_elements(type, rows[1], i), up[1]));
        }
    }
}

INLINE void pair_blocks(lowgemm_type type, const uint8_t *const rows[2], size_t size,
                        const BlockScales *scales, size_t key, vint *pair) {
    for (size_t first = 0, at = 0; first < size;
         first += KV_BLOCK, at += cell_bytes(type, KV_BLOCK), scales++) {
        vint words[2][BLOCK_VECTORS], *to = value_at(pair, first);
        UNROLLED(i, 2) round_block(type, rows[i] + at, scales, key + (size_t)i, words[i]);
        UNROLLED(v, 2 * BLOCK_VECTORS)
            *value_at(to, (size_t)v * LANES) =
                as_pairs(zip_words(words[0][v / 2], words[1][v / 2], v % 2));
    }
}

INLINE void round_values_of(lowgemm_type type, Rounding *v, vint *room) {
    if (is_quantized(type)) measure_blocks(type, VALUES, v);
    for (size_t first = 0; first < v->keys; first += LANES) {
        const Cells cells = rows_from(v->cells, first);
        if (!is_quantized(type)) {
            fetch_bytes(v->ahead, LANES * v->pace);
            v->steps[first / LANES] = steps_of_values(type, &cells);
        }
        const vfloat up = 1 / v->steps[first / LANES];
        ROLLED for (size_t key = 0; key < LANES; key += 2) {
            const uint8_t *const rows[2] = {cells.base + cells.offsets[key],
                                            cells.base + cells.offsets[key + 1]};
            vint *pair = room + pair_of(first + key) * CELL_VECTORS;
            fetch_bytes(v->ahead, 2 * v->pace);
            if (is_quantized(type))
                pair_blocks(type, rows, cells.size, v->blocks, first + key, pair);
            else
                pair_floats(type, rows, cells.size, (vfloat[]){splat(up[key]), splat(up[key + 1])},
                            pair);
        }
    }
}

#define DEFINE_ROUNDERS(name)                                                                      \
    static void round_##name##_keys(Rounding *k, size_t first, vint *room) {                       \
        round_keys_of(LOWGEMM_##name, k, first, room);                                             \
    }                                                                                              \
    static void round_##name##_values(Rounding *v, vint *room) {                                   \
        round_values_of(LOWGEMM_##name, v, room);                                                  \
    }
FOR_EACH_CACHE_TYPE(DEFINE_ROUNDERS)

#define ROUNDERS_ENTRY(name) [LOWGEMM_##name] = {round_##name##_keys, round_##name##_values},
static const struct {
    void (*keys)(Rounding *k, size_t first, vint *room);
    void (*values)(Rounding *v, vint *room);
} ROUNDERS[] = {FOR_EACH_CACHE_TYPE(ROUNDERS_ENTRY)};

#endif
