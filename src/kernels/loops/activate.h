/* The experts' activations, as kernels/gating.h states them. */
#ifndef LOWGEMM_ACTIVATE_H
#define LOWGEMM_ACTIVATE_H

#include "kernels/loops/exponential.h"

INLINE vfloat magnitude_of(vfloat x) {
    return (vfloat)((vint)x & MAGNITUDE_BITS);
}

INLINE vfloat times_share(vfloat g, vfloat z, vfloat tail) {
    return g * choose_float(z < 0, tail, 1 - tail);
}

INLINE vfloat times_sigmoid(vfloat g, vfloat z) {
    const vfloat e = exponential(-magnitude_of(z));
    return times_share(g, z, e / (1 + e));
}

INLINE vfloat gelu(vfloat g) {
    const vfloat t = 1 / (1 + GELU_C * magnitude_of(g));
    vfloat sum = splat(GELU_TERMS[0]);
    UNROLLED(i, GELU_TERM_COUNT - 1) sum = multiply_add(sum, t, splat(GELU_TERMS[i + 1]));
    return times_share(g, g, sum * t * exponential(g * g * -0.5f));
}

INLINE vfloat at_most(vfloat x, float limit) {
    return choose_float(x > limit, splat(limit), x);
}

static void activate(const Gating *gating, float *gates, const float *linear, size_t count) {
    const Gating own = *gating; /* which the stores below cannot alias */
    for (size_t i = 0; i < count; i += LANES) {
        vfloat g = at_most(load_float(gates + i), own.limit);
        switch (own.activation) {
        case LOWGEMM_SILU: g = times_sigmoid(g, own.alpha * g); break;
        case LOWGEMM_GELU: g = gelu(g); break;
        case LOWGEMM_GELU_TANH:
            g = times_sigmoid(g, g * (GELU_TANH_A + GELU_TANH_B * g * g));
            break;
        case LOWGEMM_RELU: g = choose_float(g < 0, splat(0), g); break;
        case LOWGEMM_IDENTITY: break;
        }
        if (linear) g *= own.beta - at_most(-at_most(load_float(linear + i), own.limit), own.limit);
        store_float(gates + i, g);
    }
}

#endif
