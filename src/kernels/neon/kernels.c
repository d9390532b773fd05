/* The kernels of neon. */
#include "kernels/loops/activate.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/fp32.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/gemv.h"
#include "kernels/loops/lut.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/write_codes.h"

static const Kernel LIST[] = {
    GEMV_KERNEL(CPU_NEON, NULL),
    GEMM_KERNEL(CPU_NEON, NULL),
    LUT_KERNEL(CPU_NEON),
    FP32_KERNEL(CPU_NEON),
    {0},
};

const Kernels lowgemm_kernels_neon = {FUSED,
                                      write_codes,
                                      prepare,
                                      run_epilogue,
                                      lowgemm_floats_neon,
                                      activate,
                                      &lowgemm_attention_neon,
                                      &lowgemm_int16_attention_neon,
                                      &lowgemm_recurrence_neon,
                                      LIST};
