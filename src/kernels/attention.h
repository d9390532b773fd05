/* What a tier does for attention: it adds one sheet of keys to the running softmax of some rows. A
 * row is one query of one head. The cache's elements widen to floats exactly, and then
 *
 *   s       = fma(q[i], k[i], s)       from 0, in order; q is already scaled
 *   s       = softcap * tanh(s)        if there is a cap
 *   s       = fma(slope, mask, s)      if there is a mask; -infinity for a hidden key
 *   rescale = exp(old max - max)       max is the largest s so far, from -FLT_MAX
 *   p       = exp(s - max)
 *   divisor = fma(divisor, rescale, (p[j] + p[j + 16]) + (p[j + 32] + p[j + 48]))     for j < 16
 *   t       = fma(p[j], v[j], t)       from 0, over the visible keys in order
 *   sum     = fma(sum, rescale, t)
 *
 * Tiers without a fused multiply-add round the product first. A sheet that a row does not see has
 * rescale = 1 and p = 0, so skipping it changes nothing, and no row's bits depend on another's. */
#ifndef LOWGEMM_KERNELS_ATTENTION_H
#define LOWGEMM_KERNELS_ATTENTION_H

#include "kernels/cache_types.h"

enum { SHEET = 64, DIVISOR_LANES = 16 };

/* Rows whose queries, scores and sums take half of an L2 cache of 512 KB, with heads of 128. */
enum { SHEET_ROWS = 192, MOST_SHEET_ROWS = 2 * SHEET_ROWS };

/* The kernels read a head in steps of HEAD_STEP elements, and write sums in steps of SUM_STEP. */
enum { HEAD_STEP = 16, SUM_STEP = 32 };

/* e^x = 2^n * (1 + f * P(f)), where n + f = x * log2(e) and |f| <= 1/2. Adding EXP_SHIFT rounds to
 * n, and leaves 2^n's exponent field in the low bits. P, highest term first, is within 2e-8.
 * Below EXP_FLOOR the result is 0, which keeps slow subnormals out of the sums. */
#define LOG2_E 1.44269504f
#define EXP_SHIFT (0x1.8p23f + 127)
#define EXP_FLOOR (-69.0f)
enum { EXP_TERM_COUNT = 6 };
static const float EXP_TERMS[EXP_TERM_COUNT] = {1.5395253e-4f, 1.33907e-3f, 9.618263e-3f,
                                                5.5503577e-2f, 0.24022649f, 0.6931472f};

/* SHEET readable rows of one head of k or v. Key j's starts at base + offsets[j]. */
typedef struct {
    const uint8_t *base;
    const size_t *offsets;
    size_t size; /* in elements: a multiple of HEAD_STEP */
    lowgemm_type type;
} Cells;

enum { KEYS, VALUES, CACHES };

/* `bytes` at base + each offset in [next, last). */
typedef struct {
    const uint8_t *base;
    const size_t *next, *last;
    size_t bytes;
} Stretches;

/* What one row sees of a sheet. */
typedef struct {
    uint64_t visible; /* a bit for each key */
    const void *mask; /* the sheet's cells; NULL if they add nothing to the visible keys */
} Visibility;

/* The running softmax of some rows. */
typedef struct {
    float *maxima;   /* [rows], and 16 more are readable */
    float *divisors; /* [rows][DIVISOR_LANES] */
    float *sums;     /* [rows][v's size, rounded up to SUM_STEP] */
} Running;

typedef struct {
    Cells k, v;
    Stretches ahead[CACHES]; /* to prefetch meanwhile: about as many bytes as k and v have */
    size_t rows;
    size_t keys;       /* no row sees any beyond so many */
    size_t mask_cells; /* so many of each mask are readable */
    const Visibility *visibilities;
    const void *q;        /* floats [rows][k.size], or as round_queries() left them */
    const float *q_steps; /* [rows], from round_queries() */
    const float *slopes;  /* [rows] */
    lowgemm_type mask_type;
    float softcap; /* or 0 */
    Running running;
    /* Room to work in, which starts on cache lines, as `running` does. */
    float *scores, *rescales; /* [rows][SHEET] and [rows] */
    float *transposed, *slab; /* each SHEET times the largest of k.size, v.size and SHEET */
} Sheet;

/* One mode of one tier. */
typedef struct {
    void (*attend)(const Sheet *sheet);
    /* For int16 alone. It turns floats [rows][size] into query_words(size) a row, in place and in
     * the order that suits keys of that type. `steps` has room for a multiple of 16. */
    void (*round_queries)(float *q, size_t rows, size_t size, lowgemm_type k_type, float *steps);
    size_t most_rows; /* in a sheet. More of them share the cost of reading the cache. */
} Attention;

/* The scalar reference, and one for all tiers that differ only in their integer instructions. */
extern const Attention lowgemm_attention_unfused, lowgemm_attention_fused;
extern const Attention lowgemm_attention_sse2, lowgemm_attention_avx2, lowgemm_attention_avx512,
    lowgemm_attention_neon;

/* The bits of the first so many keys. */
INLINE uint64_t first_keys(size_t count) {
    return count >= SHEET ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

#endif
