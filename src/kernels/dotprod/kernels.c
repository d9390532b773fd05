/* The kernels of dotprod. A lower tier serves lut and fp32. */
#include "kernels/loops/activate.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/gemv.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/write_codes.h"

static const Kernel LIST[] = {
    GEMV_KERNEL(CPU_DOTPROD, NULL),
    GEMM_KERNEL(CPU_DOTPROD, NULL),
    {0},
};

const Kernels lowgemm_kernels_dotprod = {FUSED,
                                         write_codes,
                                         prepare,
                                         run_epilogue,
                                         lowgemm_floats_neon,
                                         activate,
                                         &lowgemm_attention_neon,
                                         &lowgemm_int16_attention_neon,
                                         &lowgemm_recurrence_neon,
                                         LIST};
