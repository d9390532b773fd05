/* Arm64 with the dot product extension. It inherits lut and fp32. */
#include "kernels/dotprod/primitives.h"

INLINE Shape slab_tile(const Class *c) {
    (void)c;
    return (Shape){3, 4};
}

#define TIER lowgemm_kernels_dotprod
#define PANEL_COLUMNS 16
#include "kernels/loops/tier.h"
