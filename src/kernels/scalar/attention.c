/* The reference for attention: its contract in plain C, one row at a time. */
#include "kernels/scalar/scalar.h"

static float element_of(const Cells *cells, size_t key, size_t index) {
    const uint8_t *row = cells->base + cells->offsets[key];
    if (!is_quantized(cells->type)) return load_number(row, index, cells->type);
    const size_t within = index % KV_BLOCK;
    const uint8_t *block = row + cell_bytes(cells->type, index - within);
    const uint8_t *codes = block + SCALE_BYTES;
    const int value = cells->type == LOWGEMM_Q8_0
                          ? (codes[within] ^ 128) - 128
                          : (codes[within % 16] >> within / 16 * 4 & 15) - 8;
    return (float)value * load_number(block, 0, LOWGEMM_F16);
}

static float hyperbolic_tangent(bool fused, float x) {
    const float doubled = -2 * fabsf(x);
    float power;
    const float part = polynomial_part(fused, doubled < EXP_FLOOR ? EXP_FLOOR : doubled, &power);
    const float less_one = multiply_add(fused, part, power, power - 1);
    return copysignf(less_one / (less_one + 2), x);
}

static bool sees(const Visibility *visibility, size_t key) {
    return visibility->visible >> key & 1;
}

static float score_of(bool fused, const Sheet *sheet, size_t row, size_t key) {
    const Visibility *visibility = &sheet->visibilities[row];
    if (!sees(visibility, key)) return -INFINITY;
    const float *q = sheet->q + row * sheet->k.size;
    float score = 0;
    for (size_t i = 0; i < sheet->k.size; i++)
        score = multiply_add(fused, q[i], element_of(&sheet->k, key, i), score);
    if (sheet->softcap != 0) score = sheet->softcap * hyperbolic_tangent(fused, score);
    if (!visibility->mask) return score;
    return multiply_add(fused, sheet->slopes[row],
                        load_number(visibility->mask, key, sheet->mask_type), score);
}

static void attend_row(bool fused, const Sheet *sheet, size_t row) {
    const Running *running = &sheet->running;
    float p[SHEET], max = running->maxima[row];
    for (size_t key = 0; key < SHEET; key++) {
        p[key] = score_of(fused, sheet, row, key);
        if (p[key] > max) max = p[key];
    }
    const float rescale = exponential(fused, running->maxima[row] - max);
    running->maxima[row] = max;
    for (size_t key = 0; key < SHEET; key++) p[key] = exponential(fused, p[key] - max);

    float *divisor = running->divisors + row * DIVISOR_LANES;
    for (size_t j = 0; j < DIVISOR_LANES; j++)
        divisor[j] =
            multiply_add(fused, divisor[j], rescale, (p[j] + p[j + 16]) + (p[j + 32] + p[j + 48]));

    float *sums = running->sums + row * round_up(sheet->v.size, SUM_STEP);
    for (size_t i = 0; i < sheet->v.size; i++) {
        float total = 0;
        for (size_t key = 0; key < SHEET; key++)
            if (sees(&sheet->visibilities[row], key))
                total = multiply_add(fused, p[key], element_of(&sheet->v, key, i), total);
        sums[i] = multiply_add(fused, sums[i], rescale, total);
    }
}

static void attend_unfused(const Sheet *sheet) {
    for (size_t row = 0; row < sheet->rows; row++) attend_row(false, sheet, row);
}

static void attend_fused(const Sheet *sheet) {
    for (size_t row = 0; row < sheet->rows; row++) attend_row(true, sheet, row);
}

const Attention lowgemm_attention_unfused = {attend_unfused, SHEET_ROWS};
const Attention lowgemm_attention_fused = {attend_fused, SHEET_ROWS};
