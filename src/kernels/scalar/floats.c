/* The reference for float weights: kernels/floats.h in plain C, an output at a time. */
#include "kernels/scalar/scalar.h"

#include <float.h>

static float flush(bool rounds, float x) {
    return rounds && fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

static float add_span(bool fused, bool rounds, const float *x, const float *weights, size_t count,
                      bool in_pairs, float total) {
    for (size_t j = 0; j < CHAINS; j++) {
        float chain = 0;
        for (size_t step = 0; step < count / CHAINS; step++) {
            const size_t k =
                in_pairs ? step / 2 * 2 * CHAINS + 2 * j + 1 - step % 2 : step * CHAINS + j;
            const float a =
                rounds ? flush(true, float_from_bits(bf16_from_float(x[k]) << 16)) : x[k];
            const float b = flush(rounds, weights[k]);
            chain = flush(rounds, fused ? fmaf(a, b, chain) : flush(rounds, a * b) + chain);
        }
        total = flush(rounds, total + chain);
    }
    return total;
}

static void multiply(bool fused, bool rounds, const Task *task) {
    const Layout *layout = task->layout;
    const lowgemm_type type = layout->float_type;
    const size_t stride = task->strips * STRIP;
    memset(task->totals, 0, task->rows * stride * sizeof *task->totals);
    for (size_t column = 0; column < task->columns; column++)
        for (size_t span = 0; span < layout->spans; span++) {
            const size_t count = real_k_of_span(layout, span);
            const FloatSpan *x = (const void *)(task->prepared + span * task->span_stride);
            float weights[SPAN] = {0};
            for (size_t k = 0; k < count; k++)
                weights[k] =
                    load_number(task->packed + column * layout->row_bytes, span * SPAN + k, type);
            for (size_t row = 0; row < task->rows; row++) {
                float *total = &task->totals[row * stride + column];
                *total = add_span(fused, rounds, x[row].values, weights, round_up(count, GROUP),
                                  type == LOWGEMM_BF16, *total);
            }
        }
}

#define DEFINE_REFERENCE(name, fused)                                                              \
    static void exact_##name(const Task *task) {                                                   \
        multiply(fused, false, task);                                                              \
    }                                                                                              \
    static void rounding_##name(const Task *task) {                                                \
        multiply(fused, true, task);                                                               \
    }                                                                                              \
    const Kernel *lowgemm_floats_##name(lowgemm_type type, bool rounds, size_t rows) {             \
        static const Kernel KERNELS[] = {                                                          \
            SCALAR_KERNEL("floats", LOWGEMM_COMPUTE_FP32, exact_##name),                           \
            SCALAR_KERNEL("floats", LOWGEMM_COMPUTE_FP32, rounding_##name)};                       \
        (void)type, (void)rows;                                                                    \
        return &KERNELS[rounds];                                                                   \
    }

DEFINE_REFERENCE(unfused, false)
DEFINE_REFERENCE(fused, true)
