/* The kernels of sse41. */
#include "kernels/loops/activate.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/fp32.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/gemv.h"
#include "kernels/loops/lut.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/write_codes.h"

static const Kernel LIST[] = {
    GEMV_KERNEL(CPU_SSE41, start_centred_runs),
    GEMM_KERNEL(CPU_SSE41, start_slab_runs),
    LUT_KERNEL(CPU_SSE41),
    FP32_KERNEL(CPU_SSE41),
    {0},
};

const Kernels lowgemm_kernels_sse41 = {FUSED,
                                       write_codes,
                                       prepare,
                                       run_epilogue,
                                       lowgemm_floats_sse2,
                                       activate,
                                       &lowgemm_attention_sse2,
                                       &lowgemm_int16_attention_sse2,
                                       &lowgemm_recurrence_sse2,
                                       LIST};
