/* The float kernels of neon, which also serve dotprod and i8mm. */
#include "kernels/loops/attention.h"
#include "kernels/loops/recurrence.h"

const Attention lowgemm_attention_neon = {attend, SHEET_ROWS};
const Recurrence lowgemm_recurrence_neon = {STATE_STRIP, advance_strip, transpose, convolve};
