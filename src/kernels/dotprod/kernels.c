/* Arm64 with the dot product extension. It inherits lut and fp32. */
#include "kernels/dotprod/primitives.h"

INLINE int int8_rows(const Class *c) {
    (void)c;
    return 2;
}

#define TIER lowgemm_kernels_dotprod
#define INT8_VECTORS 4
#include "kernels/loops/tier.h"
