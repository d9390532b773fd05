/* AVX-512 with vpdpbusd, which sums a quad of any bytes in int32. It inherits lut and fp32. */
#include "kernels/avx512/primitives.h"

#include "kernels/loops/int32_sums.h"

INLINE vint add_dot(const Class *c, vint sums, vint values, vint x) {
    (void)c;
    Ints result = _mm512_dpbusd_epi32((Ints)sums, (Ints)values, (Ints)x);
    KEEP(result);
    return (vint)result;
}

INLINE int int8_rows(const Class *c) {
    (void)c;
    return 4;
}

INLINE int stream_vectors(const Class *c, int rows) {
    (void)c;
    return rows <= 3 ? 4 : 2;
}

#define TIER lowgemm_kernels_avx512vnni
#define INT8_VECTORS 2
#include "kernels/loops/tier.h"
