/* Attention on avx2, which also serves avxvnni. */
#include "kernels/loops/attention.h"

const Attention lowgemm_attention_avx2 = {attend, SHEET_ROWS};
