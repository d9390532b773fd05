/* The reference for the experts' activations: kernels/gating.h in plain C. */
#include "kernels/scalar/scalar.h"

static float times_share(float g, float z, float tail) {
    return g * (z < 0 ? tail : 1 - tail);
}

static float times_sigmoid(bool fused, float g, float z) {
    const float e = exponential(fused, -fabsf(z));
    return times_share(g, z, e / (1 + e));
}

static float gelu(bool fused, float g) {
    const float t = 1 / (1 + GELU_C * fabsf(g));
    float sum = GELU_TERMS[0];
    for (int i = 1; i < GELU_TERM_COUNT; i++) sum = multiply_add(fused, sum, t, GELU_TERMS[i]);
    return times_share(g, g, sum * t * exponential(fused, g * g * -0.5f));
}

static float at_most(float x, float limit) {
    return x > limit ? limit : x;
}

static float activated(bool fused, const Gating *gating, float g) {
    switch (gating->activation) {
    case LOWGEMM_SILU: return times_sigmoid(fused, g, gating->alpha * g);
    case LOWGEMM_GELU: return gelu(fused, g);
    case LOWGEMM_GELU_TANH: return times_sigmoid(fused, g, g * (GELU_TANH_A + GELU_TANH_B * g * g));
    case LOWGEMM_RELU: return g < 0 ? 0 : g;
    default: return g;
    }
}

static void activate(bool fused, const Gating *gating, const float *gates, const float *linear,
                     float *y, size_t count) {
    const float limit = gating->limit;
    for (size_t i = 0; i < count; i++) {
        const float g = activated(fused, gating, at_most(gates[i], limit));
        y[i] = linear ? g * (gating->beta - at_most(-at_most(linear[i], limit), limit)) : g;
    }
}

void lowgemm_activate_unfused(const Gating *gating, const float *gates, const float *linear,
                              float *y, size_t count) {
    activate(false, gating, gates, linear, y, count);
}

void lowgemm_activate_fused(const Gating *gating, const float *gates, const float *linear, float *y,
                            size_t count) {
    activate(true, gating, gates, linear, y, count);
}
