/* AVX2 with FMA and F16C: 16 registers of 8 columns. docs/kernels.md has the measured shapes. */
#include "kernels/avx2/primitives.h"

#include "kernels/x86/int16_runs.h"

INLINE int int8_rows(const Class *c) {
    return splits_bytes(c) ? 2 : 3;
}

INLINE int stream_vectors(const Class *c, int rows) {
    (void)c;
    return rows == 1 ? 4 : 2;
}

#define TIER lowgemm_kernels_avx2
#define INT8_VECTORS 3
#define FP32_ROWS 6
#define FP32_VECTORS 2
#define FP32_DEPTH 256
#define LUT_ROWS 4
#define LUT_VECTORS 4
#include "kernels/loops/tier.h"
