/* The reference for recurrent layers: kernels/recurrence.h in plain C, a column at a time. */
#include "kernels/scalar/scalar.h"

static float flush(float x) {
    return fabsf(x) < FLUSH_BELOW ? 0 : x;
}

static float dot(bool fused, const float *state, const float *row, size_t d) {
    float sums[2] = {0, 0};
    for (size_t i = 0; i < d; i++) sums[i % 2] = multiply_add(fused, state[i], row[i], sums[i % 2]);
    return sums[0] + sums[1];
}

static void advance(bool fused, const Passage *p) {
    const size_t d = p->d;
    for (size_t t = 0; t < p->tokens; t++) {
        float *value = p->values + t * p->values_stride;
        const float recall = p->probes ? dot(fused, p->state, p->probes + t * d, d) : 0;
        const float update = flush(p->betas[t] * (*value - recall));
        for (size_t i = 0; i < d; i++) {
            const float decay = p->decays[p->decays_each_row ? t * d + i : t];
            p->state[i] =
                flush(multiply_add(fused, p->keys[t * d + i], update, decay * p->state[i]));
        }
        *value = dot(fused, p->state, p->queries + t * d, d) * p->scale;
    }
}

static void transpose(const float *from, size_t from_stride, float *to, size_t to_stride,
                      size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            memcpy(to + column * to_stride + row, from + row * from_stride + column, sizeof *to);
}

static void convolve(bool fused, const float *const *inputs, const float *weights, size_t taps,
                     size_t count, float *sums) {
    for (size_t c = 0; c < count; c++) {
        float sum = weights[c] * inputs[0][c];
        for (size_t i = 1; i < taps; i++)
            sum = multiply_add(fused, weights[i * count + c], inputs[i][c], sum);
        sums[c] = sum + weights[taps * count + c];
    }
}

#define DEFINE_REFERENCE(name, fused)                                                              \
    static void advance_##name(const Passage *passage) {                                           \
        advance(fused, passage);                                                                   \
    }                                                                                              \
    static void convolve_##name(const float *const *inputs, const float *weights, size_t taps,     \
                                size_t count, float *sums, const uintptr_t ahead[2]) {             \
        (void)ahead;                                                                               \
        convolve(fused, inputs, weights, taps, count, sums);                                       \
    }                                                                                              \
    const Recurrence lowgemm_recurrence_##name = {1, advance_##name, transpose, convolve_##name};

DEFINE_REFERENCE(unfused, false)
DEFINE_REFERENCE(fused, true)
