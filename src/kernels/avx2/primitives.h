/* AVX2 with FMA and F16C. */
#ifndef LOWGEMM_AVX2_PRIMITIVES_H
#define LOWGEMM_AVX2_PRIMITIVES_H

#include "kernels/x86/int16_runs.h"
#include "kernels/x86/ymm.h"

#endif
