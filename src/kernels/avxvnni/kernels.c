/* AVX2 with vpdpbusd, which sums a quad of any bytes in int32. It inherits lut and fp32. */
#include "kernels/avx2/primitives.h"

#include "kernels/loops/int32_sums.h"

INLINE vint add_dot(const Class *c, vint sums, vint values, vint x) {
    (void)c;
    Ints result = _mm256_dpbusd_avx_epi32((Ints)sums, (Ints)values, (Ints)x);
    KEEP(result);
    return (vint)result;
}

/* Twelve sums, because two vpdpbusd start each cycle and each takes five. */
#define TIER lowgemm_kernels_avxvnni
#define INT8_ROWS 4
#define INT8_VECTORS 3
#define STREAM_ROWS 6
#define STREAM_VECTORS(rows) ((rows) <= 2 ? 4 : 2)
#define STREAMED_BATCH 6
#include "kernels/loops/tier.h"
