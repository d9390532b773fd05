/* Attention on neon, which also serves dotprod and i8mm. */
#include "kernels/loops/attention.h"

const Attention lowgemm_attention_neon = {attend, SHEET_ROWS};
