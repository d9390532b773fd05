/* The float kernels of sse2, which also serve sse41. */
#include "kernels/loops/attention.h"
#include "kernels/loops/float_kernels.h"
#include "kernels/loops/recurrence.h"
#include "kernels/loops/word_attention.h"

const Attention lowgemm_attention_sse2 = {attend, NULL, SHEET_ROWS};
const Attention lowgemm_int16_attention_sse2 = {attend_in_words, round_queries, SHEET_ROWS};
const Recurrence lowgemm_recurrence_sse2 = {STATE_STRIP, advance_strip, transpose, convolve};

const Kernel *lowgemm_floats_sse2(lowgemm_type type, bool rounds, size_t rows) {
    return float_kernel(type, rounds, rows);
}
