/* Finds the steps of kernels/attention_int16.h, for LANES rows at a time: one in each lane. */
#ifndef LOWGEMM_WORD_STEPS_H
#define LOWGEMM_WORD_STEPS_H

#include "kernels/loops/cache_codes.h"
#include "kernels/loops/fold.h"
#include "kernels/loops/prefetch.h"

enum { WORDS_PER_VECTOR = 2 * LANES };

/* Whether a row ends within that vector of words. */
INLINE bool ends_halfway(size_t first, size_t size) {
    return LANES == HEAD_STEP && first + LANES == size;
}

/* The loops take four rows at once, whose chains overlap. */
typedef struct {
    const uint8_t *of[4];
} FourRows;

INLINE FourRows four_rows(const Cells *cells, size_t first) {
    FourRows rows;
    UNROLLED(r, 4) {
        rows.of[r] = cells->base + cells->offsets[first + (size_t)r];
        KEEP_POINTER(rows.of[r]);
    }
    return rows;
}

/* Moves the even lanes' high words to their low ones, and clears the rest. */
INLINE vint by_parity(vint v) {
    return choose((lane_numbers() & 1) != 0, v & 0xffff0000, v >> 16);
}

/* Magnitudes order as their bits do, NaN last. So numbers of 16 bits need no widening, and the
 * others are cut to bf16. The even columns' are left in the low words. */
INLINE void find_largest(lowgemm_type type, FourRows rows, size_t size, vint four[4]) {
    vint largest[4] = {0};
    if (size_of_type(type) != 2) {
        for (size_t i = 0; i < size; i += LANES)
            UNROLLED(r, 4)
                largest[r] =
                    larger_int(largest[r], (vint)magnitude_of(load_elements(type, rows.of[r], i)));
        UNROLLED(r, 4) four[r] = by_parity(largest[r]);
        return;
    }
    size_t i = 0;
    for (; i + WORDS_PER_VECTOR <= size; i += WORDS_PER_VECTOR)
        UNROLLED(r, 4)
            largest[r] = larger_words(largest[r], load_int(rows.of[r] + 2 * i) & 0x7fff7fff);
    if (ends_halfway(i, size))
        UNROLLED(r, 4)
            largest[r] =
                larger_words(largest[r], by_parity((load_u16(rows.of[r] + 2 * i) & 0x7fff) << 16));
    UNROLLED(r, 4) four[r] = largest[r];
}

/* Of the largest magnitudes in each row's even and odd columns. */
typedef struct {
    vfloat larger, smaller;
} Extents;

INLINE Extents find_extents(lowgemm_type type, const Cells *cells, Prefetch *ahead, size_t pace) {
    vint each[LANES];
    ROLLED_FOR(size_t r = 0; r < LANES; r += 4) {
        fetch_bytes(ahead, 4 * pace);
        find_largest(type, four_rows(cells, r), cells->size, each + r);
    }
    const vint both = fold_each(WORD_MAXIMUM, each);
    vint largest[2];
    UNROLLED(odd, 2) {
        uint16_t halves[LANES];
        store_u16(halves, odd ? both >> 16 : both & 0xffff);
        const vfloat x = load_numbers(halves, 0, type == LOWGEMM_F16 ? type : LOWGEMM_BF16);
        largest[odd] = (vint)(type == LOWGEMM_F16 ? x : choose_float(x < LEAST_POWER, splat(0), x));
    }
    const vint larger = larger_int(largest[0], largest[1]);
    return (Extents){(vfloat)larger, (vfloat)(largest[0] ^ largest[1] ^ larger)};
}

INLINE vfloat steps_of_values(Extents extents) {
    return (vfloat)larger_int((vint)magnitude_of(extents.larger * (1.0f / (float)FLOAT_VALUE)),
                              (vint)magnitude_of(extents.smaller * (1.0f / (float)USUAL_VALUE)));
}

/* Unless they are floats already, it leaves them widened in `floats`. */
INLINE vfloat steps_of_keys(lowgemm_type type, const Cells *cells, float *floats, Prefetch *ahead,
                            size_t pace) {
    const vfloat powers =
        has_wide_range(type)
            ? (vfloat)((vint)find_extents(type, cells, ahead, 0).larger & INFINITY_BITS)
            : splat(1);
    const vfloat inverses = 1 / larger_float(powers, splat(LEAST_POWER));
    const size_t size = cells->size;
    vint each[LANES];
    ROLLED_FOR(size_t first = 0; first < LANES; first += 4) {
        fetch_bytes(ahead, 4 * pace);
        const FourRows rows = four_rows(cells, first);
        float *wide[4];
        UNROLLED(r, 4) wide[r] = floats + (first + (size_t)r) * size;
        vfloat squares[4][SUM_LANES / LANES];
        TILE(r, v, ((Shape){4, SUM_LANES / LANES})) squares[r][v] = splat(0);
        size_t i = 0;
        do
            TILE(r, v, ((Shape){4, SUM_LANES / LANES})) {
                vfloat x = load_elements(type, rows.of[r], i + (size_t)v * LANES);
                if (type != LOWGEMM_F32) store_float(wide[r] + i + (size_t)v * LANES, x);
                if (has_wide_range(type)) x *= inverses[first + (size_t)r];
                squares[r][v] = add_product(squares[r][v], x, x);
            }
        while ((i += SUM_LANES) < size);
        UNROLLED(r, 4) each[first + (size_t)r] = fold_sixteen(squares[r]);
    }
    return square_root((vfloat)fold_each(FLOAT_SUM, each)) * (1.0f / (float)FLOAT_LENGTH) * powers;
}

/* One block of each of a sheet's quantized rows. */
typedef struct {
    uint16_t scales[SHEET], minima[SHEET];
    uint32_t multipliers[SHEET], offsets[SHEET]; /* m and o, in both words */
} BlockScales;

/* For the whole sheet, so that the stores are done before a vector loads them. */
INLINE void gather_scales(lowgemm_type type, const Cells *cells, size_t keys, BlockScales *blocks,
                          Prefetch *ahead, size_t pace) {
    const size_t count = cells->size / KV_BLOCK;
    for (size_t key = 0; key < keys; key += 4) {
        fetch_bytes(ahead, 4 * pace);
        const FourRows rows = four_rows(cells, key);
        for (size_t b = 0, at = 0; b < count; b++, at += cell_bytes(type, KV_BLOCK))
            UNROLLED(r, 4) {
                blocks[b].scales[key + (size_t)r] =
                    (uint16_t)load_raw(rows.of[r] + at, 0, SCALE_BYTES);
                if (block_form(type).has_minimum)
                    blocks[b].minima[key + (size_t)r] =
                        (uint16_t)load_raw(rows.of[r] + at, 1, SCALE_BYTES);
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
