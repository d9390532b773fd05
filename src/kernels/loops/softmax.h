/* Attention's step between its two products: a row's scores become weights, in place. */
#ifndef LOWGEMM_SOFTMAX_H
#define LOWGEMM_SOFTMAX_H

#include "kernels/loops/exponential.h"
#include "kernels/loops/fold.h"
#include "kernels/loops/load_numbers.h"

enum { SHEET_VECTORS = SHEET / LANES, DIVISOR_VECTORS = DIVISOR_LANES / LANES };

/* From e^-2|x| - 1, which keeps its precision near 0. */
INLINE vfloat hyperbolic_tangent(vfloat x) {
    const vfloat doubled = -2 * (vfloat)((vint)x & MAGNITUDE_BITS);
    const vfloat bounded = choose_float(doubled < EXP_FLOOR, splat(EXP_FLOOR), doubled);
    vfloat power, part;
    polynomial_parts(1, &bounded, &power, &part);
    const vfloat less_one = multiply_add(part, power, power - 1);
    return (vfloat)(((vint)(less_one / (less_one + 2)) & MAGNITUDE_BITS) |
                    ((vint)x & ~(uint32_t)MAGNITUDE_BITS));
}

static void add_mask(const Sheet *sheet, size_t row, vfloat *scores) {
    const lowgemm_type type = sheet->mask_type;
    const void *mask = sheet->visibilities[row].mask;
    float padded[SHEET];
    if (sheet->mask_cells < SHEET) {
        memset(padded, 0, sizeof padded);
        mask = memcpy(padded, mask, sheet->mask_cells * size_of_type(type));
    }
    const vfloat slope = splat(sheet->slopes[row]);
    for (size_t v = 0; v < SHEET_VECTORS; v++)
        scores[v] = multiply_add(slope, load_numbers(mask, v * LANES, type), scores[v]);
}

/* Replaces rather than adds, because a hidden key's score may be NaN. */
static void hide_keys(uint64_t visible, vfloat *scores) {
    const vint bits = lane_bits(0);
    for (size_t v = 0; v < SHEET_VECTORS; v++, visible >>= LANES)
        scores[v] = choose_float((bits & (uint32_t)visible) == 0,
                                 (vfloat)splat_int(INFINITY_BITS | 1U << 31), scores[v]);
}

/* Returns each lane's largest score. */
INLINE vfloat finish_scores(const Sheet *sheet, size_t row) {
    vfloat *scores = (vfloat *)sheet->scores + row * SHEET_VECTORS;
    if (sheet->softcap != 0)
        for (size_t v = 0; v < SHEET_VECTORS; v++)
            scores[v] = sheet->softcap * hyperbolic_tangent(scores[v]);
    if (sheet->visibilities[row].mask) add_mask(sheet, row, scores);
    if (sheet->visibilities[row].visible != UINT64_MAX)
        hide_keys(sheet->visibilities[row].visible, scores);
    vfloat largest = larger_float(scores[0], scores[1]);
    UNROLLED(v, SHEET_VECTORS / 2 - 1)
        largest = larger_float(largest, larger_float(scores[2 * v + 2], scores[2 * v + 3]));
    return largest;
}

INLINE void weigh_row(const Sheet *sheet, size_t row, float max, vfloat rescale) {
    vfloat *scores = (vfloat *)sheet->scores + row * SHEET_VECTORS;
    vfloat *divisor = (vfloat *)sheet->running.divisors + row * DIVISOR_VECTORS;
    sheet->running.maxima[row] = max;
    sheet->rescales[row] = rescale[0];
    ROLLED_FOR(int v = 0; v < DIVISOR_VECTORS; v++) {
        vfloat p[4];
        UNROLLED(i, 4) p[i] = scores[v + i * DIVISOR_VECTORS] - max;
        exponentiate(4, p);
        UNROLLED(i, 4) scores[v + i * DIVISOR_VECTORS] = p[i];
        divisor[v] = multiply_add(divisor[v], rescale, (p[0] + p[1]) + (p[2] + p[3]));
    }
}

/* Up to LANES rows, which get a lane each for their maxima. */
APART void weigh_rows(const Sheet *sheet, size_t first, size_t rows) {
    vint largest[LANES];
    UNROLLED(r, LANES) largest[r] = splat_int(0);
    for (size_t r = 0; r < rows; r++) largest[r] = (vint)finish_scores(sheet, first + r);
    const vfloat old_max = choose_float((vsigned)lane_numbers() < (int32_t)rows,
                                        load_float(sheet->running.maxima + first), splat(0));
    const vfloat max = larger_float((vfloat)fold_each(FLOAT_MAXIMUM, largest), old_max);
    const vfloat rescales = exponential(old_max - max);
    for (size_t r = 0; r < rows; r++) weigh_row(sheet, first + r, max[r], splat(rescales[r]));
}

#endif
