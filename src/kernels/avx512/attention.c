/* Attention on avx512, which also serves avx512vnni. */
#include "kernels/loops/attention.h"

/* Most of these cores have an L2 cache of 1 MB or more. */
const Attention lowgemm_attention_avx512 = {attend, MOST_SHEET_ROWS};
