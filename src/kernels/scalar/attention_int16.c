/* The reference for attention in int16: its contract in plain C. Its sums are 64 bits wide, so a
 * tier whose own overflow differs from it. */
#include "kernels/scalar/cache.h"

static float fold_halves(float lanes[SUM_LANES]) {
    for (size_t half = SUM_LANES / 2; half; half /= 2)
        for (size_t j = 0; j < half; j++) lanes[j] += lanes[j + half];
    return lanes[0];
}

/* NaN is the largest. */
static float larger_magnitude(float a, float b) {
    return float_from_bits(
        (uint32_t)larger(bits_of_float(a) & MAGNITUDE_BITS, bits_of_float(b) & MAGNITUDE_BITS));
}

static int16_t round_to_word(bool fused, float x, float factor) {
    const uint32_t bits = bits_of_float(multiply_add(fused, x, factor, WORD_SHIFT));
    return (int16_t)((int32_t)((bits & 0xffff) ^ 0x8000) - 0x8000);
}

/* The largest magnitude of the even or the odd columns. All but fp16 are cut to bf16. */
static float largest_of(const Cells *cells, const uint8_t *row, size_t parity) {
    float largest = 0;
    for (size_t i = parity; i < cells->size; i += 2)
        largest = larger_magnitude(largest, element_of(cells->type, row, i));
    if (cells->type != LOWGEMM_F16) largest = float_from_bits(bits_of_float(largest) & 0xffff0000);
    return largest < LEAST_POWER ? 0 : largest;
}

static float step_of_floats(bool fused, int cache, const Cells *cells, const uint8_t *row) {
    const float even = largest_of(cells, row, 0), odd = largest_of(cells, row, 1);
    const float largest = larger_magnitude(even, odd);
    if (cache == VALUES)
        return larger_magnitude(largest * (1.0f / (float)FLOAT_VALUE),
                                fminf(even, odd) * (1.0f / (float)USUAL_VALUE));
    float power = float_from_bits(bits_of_float(largest) & INFINITY_BITS), squares[SUM_LANES] = {0};
    if (!has_wide_range(cells->type)) power = 1;
    for (size_t i = 0; i < cells->size; i++) {
        const float x = element_of(cells->type, row, i) * (1 / fmaxf(power, LEAST_POWER));
        squares[i % SUM_LANES] = multiply_add(fused, x, x, squares[i % SUM_LANES]);
    }
    return sqrtf(fold_halves(squares)) * (1.0f / (float)FLOAT_LENGTH) * power;
}

static float reach_of(lowgemm_type type, const uint8_t *block) {
    return load_number(block, 0, LOWGEMM_F16) * (float)block_form(type).span;
}

static float step_of_blocks(bool fused, int cache, const Cells *cells, const uint8_t *row) {
    float total = 0;
    for (size_t first = 0; first < cells->size; first += KV_BLOCK) {
        const uint8_t *block = row + cell_bytes(cells->type, first);
        const float minimum = minimum_of(cells->type, block);
        const float bound = larger_magnitude(minimum, minimum + reach_of(cells->type, block));
        total = cache == KEYS ? multiply_add(fused, bound, bound, total)
                              : larger_magnitude(total, bound);
    }
    return cache == KEYS ? sqrtf(total) * BLOCK_KEY_STEP : total * (1.0f / (float)BLOCK_VALUE);
}

static int16_t word_of(bool fused, lowgemm_type type, const uint8_t *row, size_t index, float up) {
    if (!is_quantized(type)) return round_to_word(fused, element_of(type, row, index), up);
    const uint8_t *block = row + cell_bytes(type, index - index % KV_BLOCK);
    const int product =
        code_of(type, block, index % KV_BLOCK) * round_to_word(fused, reach_of(type, block), up);
    return (int16_t)((int)floor((double)product / block_form(type).span + 0.5) +
                     round_to_word(fused, minimum_of(type, block), up));
}

/* Returns the step, which is NaN unless the row is finite. `words` may be the row itself. */
static float round_row(bool fused, int cache, const Cells *cells, const uint8_t *row, void *words) {
    const float step = is_quantized(cells->type) ? step_of_blocks(fused, cache, cells, row)
                                                 : step_of_floats(fused, cache, cells, row);
    const bool counts = step > 0 && isfinite(step);
    for (size_t i = 0; i < cells->size; i++)
        store_raw(words, i, 2,
                  counts ? (uint16_t)word_of(fused, cells->type, row, i, 1 / step) : 0);
    return isfinite(step) ? step : NAN;
}

static float peak_of(const Cells *cells, const uint8_t *row, float step) {
    if (is_quantized(cells->type)) return BLOCK_PEAK;
    const float largest = larger_magnitude(largest_of(cells, row, 0), largest_of(cells, row, 1));
    return step > 0 ? largest * (1 / step) * FLOAT_PEAK : 0;
}

static void round_queries(bool fused, float *q, size_t rows, size_t size, float *steps) {
    const Cells cells = {.size = size, .type = LOWGEMM_F32};
    for (size_t row = 0; row < rows; row++)
        steps[row] = round_row(fused, KEYS, &cells, (const uint8_t *)(q + row * size),
                               (int16_t *)q + row * query_words(size));
}

typedef struct {
    int16_t *words; /* [SHEET][size] */
    float steps[SHEET], peaks[SHEET];
} Rounded;

/* Returns sum u / sum w. */
static float round_weights(bool fused, const float u[SHEET], const float peaks[SHEET],
                           int weights[SHEET]) {
    float lanes[SUM_LANES], loads[SUM_LANES] = {0}, largest = LEAST_WEIGHT;
    for (size_t j = 0; j < SUM_LANES; j++) lanes[j] = (u[j] + u[j + 16]) + (u[j + 32] + u[j + 48]);
    for (size_t key = 0; key < SHEET; key++) {
        largest = fmaxf(largest, u[key]);
        loads[key % SUM_LANES] = multiply_add(fused, u[key], peaks[key], loads[key % SUM_LANES]);
    }
    const float up = 1 / fmaxf(largest * (1.0f / (float)MOST_WEIGHT),
                               fold_halves(loads) * (PEAK_UNIT / (float)MOST_SUM));
    int sum = 0;
    for (size_t key = 0; key < SHEET; key++) sum += weights[key] = round_to_word(false, u[key], up);
    return fold_halves(lanes) / (float)(sum ? sum : 1);
}

static void attend_row(bool fused, const Sheet *sheet, const Rounded *k, const Rounded *v,
                       size_t row) {
    const size_t d = sheet->k.size, dv = sheet->v.size;
    const int16_t *q = (const int16_t *)sheet->q + row * query_words(d);
    float p[SHEET] = {0};
    for (size_t key = 0; key < sheet->keys; key++) {
        int64_t dot = 0;
        for (size_t i = 0; i < d; i++) dot += (int64_t)q[i] * k->words[key * d + i];
        p[key] = isnan(v->steps[key]) ? NAN : (float)dot * (k->steps[key] * sheet->q_steps[row]);
    }
    const float rescale = lowgemm_scalar_softmax(fused, sheet, row, p);
    for (size_t key = 0; key < SHEET; key++)
        p[key] = sees(sheet, row, key) ? p[key] * v->steps[key] : 0;
    int weights[SHEET];
    const float down = round_weights(fused, p, v->peaks, weights);
    float *sums = sheet->running.sums + row * round_up(dv, SUM_STEP);
    for (size_t i = 0; i < dv; i++) {
        int64_t dot = 0;
        for (size_t key = 0; key < sheet->keys; key++)
            dot += (int64_t)weights[key] * v->words[key * dv + i];
        sums[i] = multiply_add(fused, (float)dot, down, sums[i] * rescale);
    }
}

static void attend(bool fused, const Sheet *sheet) {
    Rounded k = {.words = (int16_t *)sheet->transposed}, v = {.words = (int16_t *)sheet->slab};
    for (size_t key = 0; key < sheet->keys; key++) {
        k.steps[key] = round_row(fused, KEYS, &sheet->k, cell_of(&sheet->k, key),
                                 k.words + key * sheet->k.size);
        v.steps[key] = round_row(fused, VALUES, &sheet->v, cell_of(&sheet->v, key),
                                 v.words + key * sheet->v.size);
        v.peaks[key] = peak_of(&sheet->v, cell_of(&sheet->v, key), v.steps[key]);
    }
    for (size_t row = 0; row < sheet->rows; row++)
        if (sheet->visibilities[row].visible) attend_row(fused, sheet, &k, &v, row);
}

#define DEFINE_REFERENCE(name, fused)                                                              \
    static void attend_##name(const Sheet *sheet) {                                                \
        attend(fused, sheet);                                                                      \
    }                                                                                              \
    static void round_##name(float *q, size_t rows, size_t size, lowgemm_type k, float *steps) {   \
        (void)k;                                                                                   \
        round_queries(fused, q, rows, size, steps);                                                \
    }                                                                                              \
    const Attention lowgemm_int16_attention_##name = {attend_##name, round_##name, SHEET_ROWS};

DEFINE_REFERENCE(unfused, false)
DEFINE_REFERENCE(fused, true)
