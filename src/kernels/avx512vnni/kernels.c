/* AVX-512 with vpdpbusd, which sums a quad of any bytes in int32. It inherits lut and fp32. */
#include "kernels/avx512/primitives.h"

#include "kernels/loops/int32_sums.h"

INLINE vint add_dot(const Class *c, vint sums, vint values, vint x) {
    (void)c;
    Ints result = _mm512_dpbusd_epi32((Ints)sums, (Ints)values, (Ints)x);
    KEEP(result);
    return (vint)result;
}

#define TIER lowgemm_kernels_avx512vnni
#define INT8_ROWS 4
#define INT8_VECTORS 2
#define STREAM_ROWS 8
#define STREAM_VECTORS(rows) ((rows) <= 3 ? 4 : 2)
#define STREAMED_BATCH 8
#include "kernels/loops/tier.h"
