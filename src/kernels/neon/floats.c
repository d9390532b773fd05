/* The float kernels of neon, which also serve dotprod and i8mm. */
#include "kernels/loops/attention.h"
#include "kernels/loops/float_kernels.h"
#include "kernels/loops/recurrence.h"
#include "kernels/loops/word_attention.h"

const Attention lowgemm_attention_neon = {attend, NULL, SHEET_ROWS};
const Attention lowgemm_int16_attention_neon = {attend_in_words, round_queries, SHEET_ROWS};
const Recurrence lowgemm_recurrence_neon = {STATE_STRIP, advance_strip, transpose, convolve};

const Kernel *lowgemm_floats_neon(lowgemm_type type, bool rounds, size_t rows) {
    return float_kernel(type, rounds, rows);
}
