/* The float kernels of avx2, which also serve avxvnni. */
#include "kernels/loops/attention.h"
#include "kernels/loops/float_kernels.h"
#include "kernels/loops/recurrence.h"

const Attention lowgemm_attention_avx2 = {attend, SHEET_ROWS};
const Recurrence lowgemm_recurrence_avx2 = {STATE_STRIP, advance_strip, transpose, convolve};

const Kernel *lowgemm_floats_avx2(lowgemm_type type, bool rounds, size_t rows) {
    return float_kernel(type, rounds, rows);
}
