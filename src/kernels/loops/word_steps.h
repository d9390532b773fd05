/* Finds the steps of kernels/attention_int16.h, for LANES rows at a time: one in each lane. */
#ifndef LOWGEMM_WORD_STEPS_H
#define LOWGEMM_WORD_STEPS_H

#include "kernels/loops/cache_codes.h"
#include "kernels/loops/fold.h"
#include "kernels/loops/prefetch.h"

enum { WORDS_PER_VECTOR = 2 * LANES };

/* Whether a row ends within that vector of words. */
INLINE bool ends_halfway(size_t first, size_t size) {
    return WORDS_PER_VECTOR > HEAD_STEP && first + LANES == size;
}

/* Magnitudes order as their bits do, NaN last. So numbers of 16 bits need no widening. */
INLINE vint largest_in_row(lowgemm_type type, const uint8_t *row, size_t size) {
    vint largest = splat_int(0);
    if (size_of_type(type) != 2)
        for (size_t i = 0; i < size; i += LANES)
            largest = larger_int(largest, (vint)magnitude_of(load_elements(type, row, i)));
    else
        for (size_t i = 0; i < size; i += WORDS_PER_VECTOR) {
            const vint words =
                ends_halfway(i, size) ? load_u16(row + 2 * i) : load_int(row + 2 * i);
            largest = larger_words(largest, words & 0x7fff7fff);
        }
    return largest;
}

/* The power of two at or below each row's largest magnitude. */
INLINE vfloat find_powers(lowgemm_type type, const Cells *rows) {
    vint each[LANES];
    ROLLED for (size_t r = 0; r < LANES; r++) each[r] =
        largest_in_row(type, rows->base + rows->offsets[r], rows->size);
    vint largest = fold_each(size_of_type(type) == 2 ? WORD_MAXIMUM : INT_MAXIMUM, each);
    if (size_of_type(type) == 2) {
        uint16_t halves[LANES];
        store_u16(halves, larger_words(largest, largest >> 16) & 0xffff);
        largest = (vint)load_numbers(halves, 0, type);
    }
    const vfloat powers = (vfloat)(largest & INFINITY_BITS);
    return choose_float(powers < LEAST_POWER, splat(0), powers);
}

INLINE vfloat steps_of_values(lowgemm_type type, const Cells *rows) {
    return find_powers(type, rows) * (2.0f / (float)FLOAT_VALUE);
}

INLINE vfloat steps_of_keys(lowgemm_type type, const Cells *rows, Prefetch *ahead, size_t pace) {
    const vfloat powers = has_wide_range(type) ? find_powers(type, rows) : splat(1);
    const vfloat inverses = 1 / larger_float(powers, splat(LEAST_POWER));
    vint each[LANES];
    ROLLED for (size_t r = 0; r < LANES; r++) {
        const uint8_t *row = rows->base + rows->offsets[r];
        vfloat squares[SUM_LANES / LANES] = {0};
        fetch_bytes(ahead, pace);
        for (size_t i = 0; i < rows->size; i += SUM_LANES)
            UNROLLED(v, SUM_LANES / LANES) {
                vfloat x = load_elements(type, row, i + (size_t)v * LANES);
                if (has_wide_range(type)) x *= inverses[r];
                squares[v] = add_product(squares[v], x, x);
            }
        each[r] = fold_sixteen(squares);
    }
    return square_root((vfloat)fold_each(FLOAT_SUM, each)) * (1.0f / (float)FLOAT_LENGTH) * powers;
}

/* One block of each of a sheet's quantized rows. */
typedef struct {
    uint16_t scales[SHEET], minima[SHEET];
    uint32_t multipliers[SHEET], offsets[SHEET]; /* m and o, in both words */
} BlockScales;

/* For the whole sheet, so that the stores are done before a vector loads them. */
INLINE void gather_scales(lowgemm_type type, const Cells *cells, size_t keys, BlockScales *blocks) {
    const size_t count = cells->size / KV_BLOCK;
    for (size_t key = 0; key < keys; key += 4) {
        const uint8_t *rows[4];
        UNROLLED(i, 4) rows[i] = cells->base + cells->offsets[key + (size_t)i];
        for (size_t b = 0; b < count; b++)
            UNROLLED(i, 4) {
                const uint8_t *block = rows[i] + b * cell_bytes(type, KV_BLOCK);
                blocks[b].scales[key + (size_t)i] = (uint16_t)load_raw(block, 0, SCALE_BYTES);
                if (block_form(type).has_minimum)
                    blocks[b].minima[key + (size_t)i] = (uint16_t)load_raw(block, 1, SCALE_BYTES);
            }
    }
}

/* Leaves the word in each lane's low half. */
INLINE vint round_to_word(vfloat x, vfloat factor) {
    return (vint)multiply_add(x, factor, splat(WORD_SHIFT));
}

/* Also fills in the multipliers and offsets of those keys. */
INLINE vfloat steps_of_blocks(lowgemm_type type, int cache, BlockScales *blocks, size_t count,
                              size_t key) {
    const BlockForm form = block_form(type);
    vfloat total = splat(0);
    for (size_t b = 0; b < count; b++) {
        vfloat bound = load_f16(blocks[b].scales + key) * (float)form.span;
        if (form.has_minimum) {
            const vfloat minimum = load_f16(blocks[b].minima + key);
            bound = (vfloat)larger_int((vint)magnitude_of(minimum),
                                       (vint)magnitude_of(minimum + bound));
        }
        total = cache == KEYS ? multiply_add(bound, bound, total)
                              : (vfloat)larger_int((vint)total, (vint)magnitude_of(bound));
    }
    const vfloat steps =
        cache == KEYS ? square_root(total) * BLOCK_KEY_STEP : total * (1.0f / (float)BLOCK_VALUE);
    const vfloat up = 1 / steps;
    for (BlockScales *block = blocks; block < blocks + count; block++) {
        store_int(
            block->multipliers + key,
            twice_in_lane(round_to_word(load_f16(block->scales + key), up * (float)form.span)));
        if (form.has_minimum)
            store_int(block->offsets + key,
                      twice_in_lane(round_to_word(load_f16(block->minima + key), up)));
    }
    return steps;
}

#endif
