/* The kernels of avx512. */
#include "kernels/loops/activate.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/fp32.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/gemv.h"
#include "kernels/loops/lut.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/write_codes.h"

static const Kernel LIST[] = {
    GEMV_KERNEL(CPU_AVX512, start_centred_runs),
    GEMM_KERNEL(CPU_AVX512, start_slab_runs),
    LUT_KERNEL(CPU_AVX512),
    FP32_KERNEL(CPU_AVX512),
    {0},
};

const Kernels lowgemm_kernels_avx512 = {FUSED,
                                        write_codes,
                                        prepare,
                                        run_epilogue,
                                        lowgemm_floats_avx512,
                                        activate,
                                        &lowgemm_attention_avx512,
                                        &lowgemm_int16_attention_avx512,
                                        &lowgemm_recurrence_avx512,
                                        LIST};
