/* AVX-512 without VNNI. */
#ifndef LOWGEMM_AVX512_PRIMITIVES_H
#define LOWGEMM_AVX512_PRIMITIVES_H

#include "kernels/x86/int16_runs.h"
#include "kernels/x86/zmm.h"

#endif
