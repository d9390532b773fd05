/* The kernels of avxvnni. A lower tier serves lut and fp32. */
#include "kernels/loops/activate.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/gemv.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/word_attention.h"
#include "kernels/loops/write_codes.h"

static const Kernel LIST[] = {
    GEMV_KERNEL(CPU_AVXVNNI, start_centred_runs),
    GEMM_KERNEL(CPU_AVXVNNI, make_unsigned),
    {0},
};

const Attention lowgemm_int16_attention_avxvnni = {attend_in_words, round_queries, SHEET_ROWS};

const Kernels lowgemm_kernels_avxvnni = {FUSED,
                                         write_codes,
                                         prepare,
                                         run_epilogue,
                                         lowgemm_floats_avx2,
                                         activate,
                                         &lowgemm_attention_avx2,
                                         &lowgemm_int16_attention_avxvnni,
                                         &lowgemm_recurrence_avx2,
                                         LIST};
