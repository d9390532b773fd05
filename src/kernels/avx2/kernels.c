/* AVX2 with FMA and F16C: 16 registers of 8 columns. docs/kernels.md has the measured shapes. */
#include "kernels/avx2/primitives.h"

#include "kernels/x86/int16_runs.h"

#define TIER lowgemm_kernels_avx2
#define INT8_ROWS 3
#define INT8_VECTORS 3
#define STREAM_ROWS 6
#define STREAM_VECTORS(rows) ((rows) == 1 ? 4 : 2)
#define STREAMED_BATCH 12
#define FP32_ROWS 6
#define FP32_VECTORS 2
#define FP32_DEPTH 256
#define LUT_ROWS 4
#define LUT_VECTORS 4
#include "kernels/loops/tier.h"
