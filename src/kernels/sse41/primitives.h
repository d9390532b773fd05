/* SSE4.1 with SSSE3. */
#ifndef LOWGEMM_SSE41_PRIMITIVES_H
#define LOWGEMM_SSE41_PRIMITIVES_H

#include "kernels/x86/int16_runs.h"
#include "kernels/x86/xmm.h"

INLINE vint load_u8(const void *from) {
    return (vint)_mm_cvtepu8_epi32(load_lowest_lane(from));
}

INLINE vint load_i8(const void *from) {
    return (vint)_mm_cvtepi8_epi32(load_lowest_lane(from));
}

#endif
