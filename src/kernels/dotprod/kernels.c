/* Arm64 with the dot product extension. It inherits lut and fp32. */
#include "kernels/dotprod/primitives.h"

#define TIER lowgemm_kernels_dotprod
#define INT8_ROWS 2
#define INT8_VECTORS 4
#define STREAM_ROWS 4
#define STREAM_VECTORS(rows) ((rows) <= 2 ? 4 : 2)
#define STREAMED_BATCH 4
#include "kernels/loops/tier.h"
