/* What a tier does between an expert's two products. With g the gate and u the linear part,
 *
 *   g    = min(g, limit)                            NaN stays
 *   z    = alpha * g                                silu
 *          g * (A + B * g * g)                      gelu_tanh
 *          g                                        gelu
 *   tail = e / (1 + e), e = exp(-|z|)               silu and gelu_tanh
 *          P(t) * t * exp(-g * g / 2)               gelu, with t = 1 / (1 + C * |g|)
 *   g    = g * (z < 0 ? tail : 1 - tail)
 *   g    = g * (clamp(u, -limit, limit) + beta)     if there is a linear part
 *
 * exp is attention's. Only it and P use a fused multiply-add, where the tier has one. */
#ifndef LOWGEMM_KERNELS_GATING_H
#define LOWGEMM_KERNELS_GATING_H

#include "lowgemm.h"

typedef struct {
    lowgemm_activation activation;
    float alpha, beta, limit; /* with their defaults resolved; no limit is infinity */
} Gating;

enum { GATING_STEP = 16 };

/* `count` is a multiple of GATING_STEP. `linear` is optional, and `y` may be either input. */
typedef void Activate(const Gating *gating, const float *gates, const float *linear, float *y,
                      size_t count);

/* 2 * sqrt(2 / pi), and that times 0.044715. */
#define GELU_TANH_A 1.59576912f
#define GELU_TANH_B 0.0713548163f

/* The normal distribution's tail, within 1e-7: Abramowitz and Stegun, 26.2.17. P's highest term
 * comes first, and has the density's 1 / sqrt(2 * pi) in it. */
#define GELU_C 0.2316419f
enum { GELU_TERM_COUNT = 5 };
static const float GELU_TERMS[GELU_TERM_COUNT] = {0.530702714f, -0.726576013f, 0.710706871f,
                                                  -0.142248368f, 0.127414796f};

#endif
