/* Attention on sse2, which also serves sse41. */
#include "kernels/loops/attention.h"

const Attention lowgemm_attention_sse2 = {attend, SHEET_ROWS};
