/* The experts' activations, as kernels/gating.h states them. */
#ifndef LOWGEMM_ACTIVATE_H
#define LOWGEMM_ACTIVATE_H

#include "kernels/loops/exponential.h"

INLINE vfloat times_share(vfloat g, vfloat z, vfloat tail) {
    return g * choose_float(z < 0, tail, 1 - tail);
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

INLINE vfloat sigmoid_argument(const Gating *gating, lowgemm_activation kind, vfloat g) {
    return kind == LOWGEMM_SILU ? gating->alpha * g : g * (GELU_TANH_A + GELU_TANH_B * g * g);
}

enum { GATING_RUN = 256 };

/* An exponential and a division in one loop are too long a chain for the CPU to overlap. */
INLINE void activate_run(Gating gating, lowgemm_activation kind, const float *gates,
                         const float *linear, float *y, size_t count) {
    const bool has_sigmoid = kind == LOWGEMM_SILU || kind == LOWGEMM_GELU_TANH;
    vfloat powers[GATING_RUN / LANES];
    for (size_t i = 0; has_sigmoid && i < count; i += LANES) {
        const vfloat g = at_most(load_float(gates + i), gating.limit);
        powers[i / LANES] = exponential(-magnitude_of(sigmoid_argument(&gating, kind, g)));
    }
    for (size_t i = 0; i < count; i += LANES) {
        vfloat g = at_most(load_float(gates + i), gating.limit);
        if (has_sigmoid)
            g = times_share(g, sigmoid_argument(&gating, kind, g),
                            powers[i / LANES] / (1 + powers[i / LANES]));
        else if (kind == LOWGEMM_GELU)
            g = gelu(g);
        else if (kind == LOWGEMM_RELU)
            g = choose_float(g < 0, splat(0), g);
        if (linear)
            g *=
                gating.beta - at_most(-at_most(load_float(linear + i), gating.limit), gating.limit);
        store_float(y + i, g);
    }
}

static void activate(const Gating *gating, const float *gates, const float *linear, float *y,
                     size_t count) {
    for (size_t at = 0; at < count; at += GATING_RUN) {
        const size_t run = smaller(GATING_RUN, count - at);
        const float *up = linear ? linear + at : NULL;
        if (gating->activation == LOWGEMM_SILU) /* the usual one, without branches */
            activate_run(*gating, LOWGEMM_SILU, gates + at, up, y + at, run);
        else
            activate_run(*gating, gating->activation, gates + at, up, y + at, run);
    }
}

#endif
