/* The kernels of avx512vnni. A lower tier serves lut and fp32. */
#include "kernels/loops/activate.h"
#include "kernels/loops/epilogue.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/gemv.h"
#include "kernels/loops/prepare.h"
#include "kernels/loops/word_attention.h"
#include "kernels/loops/write_codes.h"

static const Kernel LIST[] = {
    GEMV_KERNEL(CPU_AVX512VNNI, start_centred_runs),
    GEMM_KERNEL(CPU_AVX512VNNI, make_unsigned),
    {0},
};

const Attention lowgemm_int16_attention_avx512vnni = {attend_in_words, round_queries,
                                                      MOST_SHEET_ROWS};

const Kernels lowgemm_kernels_avx512vnni = {FUSED,
                                            write_codes,
                                            prepare,
                                            run_epilogue,
                                            lowgemm_floats_avx512,
                                            activate,
                                            &lowgemm_attention_avx512,
                                            &lowgemm_int16_attention_avx512vnni,
                                            &lowgemm_recurrence_avx512,
                                            LIST};
