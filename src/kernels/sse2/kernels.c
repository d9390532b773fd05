/* The kernels of sse2. With no byte shuffle, it leaves lut to the scalar tier. */
#include "kernels/loops/activate.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/fp32.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/gemv.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/write_codes.h"

static const Kernel LIST[] = {
    GEMV_KERNEL(CPU_SSE2, NULL),
    GEMM_KERNEL(CPU_SSE2, NULL),
    FP32_KERNEL(CPU_SSE2),
    {0},
};

const Kernels lowgemm_kernels_sse2 = {FUSED,
                                      write_codes,
                                      prepare,
                                      run_epilogue,
                                      lowgemm_floats_sse2,
                                      activate,
                                      &lowgemm_attention_sse2,
                                      &lowgemm_int16_attention_sse2,
                                      &lowgemm_recurrence_sse2,
                                      LIST};
