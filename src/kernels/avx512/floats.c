/* The float kernels of avx512, which also serve avx512vnni. */
#include "kernels/loops/attention.h"
#include "kernels/loops/float_kernels.h"
#include "kernels/loops/recurrence.h"
#include "kernels/loops/word_attention.h"

/* Most of these cores have an L2 cache of 1 MB or more. */
const Attention lowgemm_attention_avx512 = {attend, NULL, MOST_SHEET_ROWS};
const Attention lowgemm_int16_attention_avx512 = {attend_in_words, round_queries, MOST_SHEET_ROWS};
const Recurrence lowgemm_recurrence_avx512 = {STATE_STRIP, advance_strip, transpose, convolve};

const Kernel *lowgemm_floats_avx512(lowgemm_type type, bool rounds, size_t rows) {
    return float_kernel(type, rounds, rows);
}
