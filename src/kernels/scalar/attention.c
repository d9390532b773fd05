/* The reference for attention: its contract in plain C, one row at a time. */
#include "kernels/scalar/cache.h"

static float hyperbolic_tangent(bool fused, float x) {
    const float doubled = -2 * fabsf(x);
    float power;
    const float part = polynomial_part(fused, doubled < EXP_FLOOR ? EXP_FLOOR : doubled, &power);
    const float less_one = multiply_add(fused, part, power, power - 1);
    return copysignf(less_one / (less_one + 2), x);
}

static float score_of(bool fused, const Sheet *sheet, size_t row, size_t key, float score) {
    const Visibility *visibility = &sheet->visibilities[row];
    if (!sees(sheet, row, key)) return -INFINITY;
    if (sheet->softcap != 0) score = sheet->softcap * hyperbolic_tangent(fused, score);
    if (!visibility->mask) return score;
    return multiply_add(fused, sheet->slopes[row],
                        load_number(visibility->mask, key, sheet->mask_type), score);
}

float lowgemm_scalar_softmax(bool fused, const Sheet *sheet, size_t row, float p[SHEET]) {
    const Running *running = &sheet->running;
    float max = running->maxima[row];
    for (size_t key = 0; key < SHEET; key++) {
        p[key] = score_of(fused, sheet, row, key, p[key]);
        if (p[key] > max) max = p[key];
    }
    const float rescale = exponential(fused, running->maxima[row] - max);
    running->maxima[row] = max;
    for (size_t key = 0; key < SHEET; key++) p[key] = exponential(fused, p[key] - max);

    float *divisor = running->divisors + row * DIVISOR_LANES;
    for (size_t j = 0; j < DIVISOR_LANES; j++)
        divisor[j] =
            multiply_add(fused, divisor[j], rescale, (p[j] + p[j + 16]) + (p[j + 32] + p[j + 48]));
    return rescale;
}

static void attend_row(bool fused, const Sheet *sheet, size_t row) {
    const Cells *k = &sheet->k, *v = &sheet->v;
    const float *q = (const float *)sheet->q + row * k->size;
    float p[SHEET] = {0};
    for (size_t key = 0; key < SHEET; key++)
        for (size_t i = 0; i < k->size && sees(sheet, row, key); i++)
            p[key] = multiply_add(fused, q[i], element_of(k->type, cell_of(k, key), i), p[key]);
    const float rescale = lowgemm_scalar_softmax(fused, sheet, row, p);

    float *sums = sheet->running.sums + row * round_up(v->size, SUM_STEP);
    for (size_t i = 0; i < v->size; i++) {
        float total = 0;
        for (size_t key = 0; key < SHEET; key++)
            if (sees(sheet, row, key))
                total = multiply_add(fused, p[key], element_of(v->type, cell_of(v, key), i), total);
        sums[i] = multiply_add(fused, sums[i], rescale, total);
    }
}

static void attend_unfused(const Sheet *sheet) {
    for (size_t row = 0; row < sheet->rows; row++) attend_row(false, sheet, row);
}

static void attend_fused(const Sheet *sheet) {
    for (size_t row = 0; row < sheet->rows; row++) attend_row(true, sheet, row);
}

const Attention lowgemm_attention_unfused = {attend_unfused, NULL, SHEET_ROWS};
const Attention lowgemm_attention_fused = {attend_fused, NULL, SHEET_ROWS};
