/* What a tier does for float weights, which it reads where they lie.
 *
 * One row of x meets a row of weights in lanes along k, and many rows meet them in lanes across the
 * columns. To give both the same bits, K is padded with zeros to whole groups and cut into spans,
 * and a span is dealt out to eight chains:
 *
 *     F32, F16   chain j takes k = j, 8 + j, 16 + j ...
 *     BF16       chain j takes k = 2j + 1, 2j, 16 + 2j + 1, 16 + 2j ...     as vdpbf16ps does
 *
 *     chain = fma(x, weight, chain)     from 0
 *     total = total + chain             from 0, for each chain of each span in turn
 *
 * Where x is rounded to bf16, subnormal operands and results count as 0, as in that instruction. */
#ifndef LOWGEMM_KERNELS_FLOATS_H
#define LOWGEMM_KERNELS_FLOATS_H

#include "inspect.h"

enum { CHAINS = 8, GROUP = 32 };

/* The kernel for a batch of so many rows. Only BF16 weights have a kernel that `rounds` x. */
typedef const Kernel *FloatKernel(lowgemm_type type, bool rounds, size_t rows);

/* The scalar reference, and one for all tiers that differ only in their integer instructions. */
FloatKernel lowgemm_floats_unfused, lowgemm_floats_fused;
FloatKernel lowgemm_floats_sse2, lowgemm_floats_avx2, lowgemm_floats_avx512, lowgemm_floats_neon;

#endif
