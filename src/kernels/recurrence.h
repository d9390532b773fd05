/* What a tier does for recurrent layers.
 *
 * A strip is some columns of a head's state, as [d][strip]. For each token and column:
 *
 *   recall = even + odd, each fma(s[i], probe[i], sum) from 0 over its i    the delta rule's; or 0
 *   u      = flush(beta * (v - recall))
 *   s[i]   = flush(fma(k[i], u, decay[i] * s[i]))
 *   out    = (even + odd) * scale, each fma(s[i], q[i], sum) likewise
 *
 * where probe = decay * k, and flush makes a magnitude under FLUSH_BELOW 0. That keeps slow
 * subnormals out of a state that only decays. A convolution's sum is
 *
 *   sum = w[0] * x[0], then fma(w[i], x[i], sum) in order, then + bias
 *
 * Tiers without a fused multiply-add round the product first. */
#ifndef LOWGEMM_KERNELS_RECURRENCE_H
#define LOWGEMM_KERNELS_RECURRENCE_H

#include "kernels/layout.h"

/* A decay times a state is then a normal number. */
#define FLUSH_BELOW 0x1p-90f
#define LEAST_LOG_DECAY (-24.25f)

/* From here up, k * u is a multiple of 2^-89, and so is any float that nearly cancels it. Their sum
 * is then 0 or above FLUSH_BELOW, and a tier need not look at it. */
#define SURE_UPDATE 0x1p-42f

/* Every tier's strip divides this, and so do a convolution's counts of channels. */
enum { WIDEST_STRIP = 32, MOST_TAPS = 16 };

/* A hint. Token t may fetch the bytes at start + t * stride + i * step, for each row i of the
 * strip. They need not exist. */
typedef struct {
    uintptr_t start;
    size_t stride, step;
} Ahead;

/* Some tokens, for one strip. d is even. */
typedef struct {
    float *state;
    size_t d, tokens;
    const float *keys, *queries; /* [tokens][d] */
    const float *probes;         /* likewise; NULL in a scan */
    const float *decays;         /* [tokens], or [tokens][d] */
    bool decays_each_row;
    const float *betas, *least_keys; /* [tokens]; the second is the least magnitude in k */
    float *values;                   /* [tokens][values_stride]; the outputs replace them */
    size_t values_stride;
    float scale;
    Ahead ahead[2];
} Passage;

typedef struct {
    size_t strip;
    void (*advance)(const Passage *passage);
    /* to[column][row] = from[row][column] */
    void (*transpose)(const float *from, size_t from_stride, float *to, size_t to_stride,
                      size_t rows, size_t columns);
    /* `weights` is [taps + 1][count], with the bias last. It may fetch as much as a row from
     * each of `ahead`. */
    void (*convolve)(const float *const *inputs, const float *weights, size_t taps, size_t count,
                     float *sums, const uintptr_t ahead[2]);
} Recurrence;

/* The scalar reference, and one for all tiers that differ only in their integer instructions. */
extern const Recurrence lowgemm_recurrence_unfused, lowgemm_recurrence_fused;
extern const Recurrence lowgemm_recurrence_sse2, lowgemm_recurrence_avx2, lowgemm_recurrence_avx512,
    lowgemm_recurrence_neon;

#endif
