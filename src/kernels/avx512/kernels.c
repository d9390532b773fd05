/* AVX-512 without VNNI: 32 registers of 16 columns. docs/kernels.md has the measured shapes. */
#include "kernels/avx512/primitives.h"

#include "kernels/x86/int16_runs.h"

INLINE int int8_rows(const Class *c) {
    (void)c;
    return 4;
}

INLINE int stream_vectors(const Class *c, int rows) {
    (void)c;
    return rows <= 2 ? 4 : 2;
}

#define TIER lowgemm_kernels_avx512
#define INT8_VECTORS 2
#define FP32_ROWS 12
#define FP32_VECTORS 2
#define FP32_DEPTH 128
#define LUT_ROWS 4
#define LUT_VECTORS 4
#include "kernels/loops/tier.h"
