/* SSE4.1 with SSSE3: 16 registers of 4 columns. docs/kernels.md has the measured shapes. */
#include "kernels/x86/sse.h"

#include <smmintrin.h>

#include "kernels/x86/shuffles.h"

#include "kernels/x86/int16_runs.h"

INLINE vint load_u8(const void *from) {
    return (vint)_mm_cvtepu8_epi32(load_lowest_lane(from));
}

INLINE vint load_i8(const void *from) {
    return (vint)_mm_cvtepi8_epi32(load_lowest_lane(from));
}

#define TIER lowgemm_kernels_sse41
#define INT8_ROWS 1
#define INT8_VECTORS 4
#define STREAM_ROWS 4
#define STREAM_VECTORS(rows) ((rows) <= 2 ? 4 : 2)
#define STREAMED_BATCH 4
#define FP32_ROWS 3
#define FP32_VECTORS 4
#define FP32_DEPTH 256
#define LUT_ROWS 3
#define LUT_VECTORS 4
#include "kernels/loops/tier.h"
