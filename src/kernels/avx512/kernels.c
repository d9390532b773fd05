/* AVX-512 without VNNI: 32 registers of 16 columns. docs/kernels.md has the measured shapes. */
#include "kernels/avx512/primitives.h"

#include "kernels/x86/int16_runs.h"

#define TIER lowgemm_kernels_avx512
#define INT8_ROWS 4
#define INT8_VECTORS 2
#define STREAM_ROWS 8
#define STREAM_VECTORS(rows) ((rows) <= 2 ? 4 : 2)
#define STREAMED_BATCH 24
#define FP32_ROWS 12
#define FP32_VECTORS 2
#define FP32_DEPTH 128
#define LUT_ROWS 4
#define LUT_VECTORS 4
#include "kernels/loops/tier.h"
