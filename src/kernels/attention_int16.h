/* Attention with both products in int16. Each query, key and value becomes words and a step of its
 * own, so that none's bits depend on another's:
 *
 *   queries, float keys    step = length / FLOAT_LENGTH     word = round(x / step)
 *   float values           step = max(a / FLOAT_VALUE, b / USUAL_VALUE)          likewise
 *   quantized keys         step = length / BLOCK_LENGTH     word = round(code * m / span) + o
 *   quantized values       step = max |x| / BLOCK_VALUE     likewise
 *
 * Of the largest magnitudes in a value's even and odd columns, a is the larger and b the smaller.
 * So usual words leave room for fine weights, and one huge element does not take the others' bits.
 * A quantized row is measured by its scales alone, as if each element were the largest that its
 * block could hold. A block has m = round(scale * span / step) and o = round(minimum / step). Then
 *
 *   s      = (q's words . k's words) * (k's step * q's step)
 *   p, rescale and the divisor follow from s as in kernels/attention.h
 *   u[j]   = p[j] * v[j]'s step
 *   w[j]   = round(u[j] * min(MOST_WEIGHT / max u, MOST_SUM / sum (u * v's largest word)))
 *   sum    = fma(w . v's words, sum u / sum w, sum * rescale)
 *
 * Dividing by sum w takes out what the weights' roundings have in common. A float sum over a row or
 * a sheet has 16 lanes, which are folded in halves. kernels/scalar/attention_int16.c has each
 * operation. A key or value that is not finite makes NaN of all of a row that sees it. */
#ifndef LOWGEMM_KERNELS_ATTENTION_INT16_H
#define LOWGEMM_KERNELS_ATTENTION_INT16_H

#include "kernels/attention.h"

enum { FLOAT_LENGTH = 32700, BLOCK_LENGTH = 65400 };
enum { FLOAT_VALUE = 32500, USUAL_VALUE = 8192, BLOCK_VALUE = 16380 };
enum { MOST_WEIGHT = 32760, MOST_SUM = 2146000000, SUM_LANES = 16 };

/* A dot product is at most that of the lengths. Over a head of 1024, each rounding adds up to 16 to
 * a length, and a quantized key has three. */
_Static_assert((FLOAT_LENGTH + 17LL) * (BLOCK_LENGTH + 49) <= INT32_MAX, "a score can overflow");
_Static_assert(MOST_SUM + SHEET / 2 * (long long)INT16_MAX + 9999 <= INT32_MAX,
               "a sum can overflow");
_Static_assert(FLOAT_VALUE * 129 / 128 + 1 <= INT16_MAX, "a is cut to bf16, and x may exceed it");
_Static_assert(2 * BLOCK_VALUE + 1 <= INT16_MAX, "beside a minimum, m spans both signs");

/* A value's peak bounds its words, in units that keep the sum of u * peak within fp32's range. */
#define PEAK_UNIT 0x1p15f
#define FLOAT_PEAK (1.009f / PEAK_UNIT)
#define BLOCK_PEAK ((BLOCK_VALUE + 2) / PEAK_UNIT)

/* The length of a block of ones, over BLOCK_LENGTH. */
#define BLOCK_KEY_STEP (5.6568543f / (float)BLOCK_LENGTH)

/* These keep the steps' inverses finite. A float row below LEAST_POWER counts as zeros. */
#define LEAST_POWER 0x1p-100f
#define LEAST_WEIGHT 0x1p-110f

/* Adding it rounds to a word, which it leaves in the low bits. */
#define WORD_SHIFT 0x1.8p23f

/* Whose squares may leave the range of fp32, unless the row is scaled first. */
INLINE bool has_wide_range(lowgemm_type type) {
    return type == LOWGEMM_F32 || type == LOWGEMM_BF16;
}

INLINE size_t query_words(size_t size) {
    return round_up(size, KV_BLOCK);
}

extern const Attention lowgemm_int16_attention_unfused, lowgemm_int16_attention_fused;
extern const Attention lowgemm_int16_attention_sse2, lowgemm_int16_attention_avx2,
    lowgemm_int16_attention_avxvnni, lowgemm_int16_attention_avx512,
    lowgemm_int16_attention_avx512vnni, lowgemm_int16_attention_neon;

#endif
