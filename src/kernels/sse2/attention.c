/* Attention on sse2, which also serves sse41. */
#include "kernels/loops/attention.h"

void lowgemm_attend_sse2(const KeyBlock *block) {
    attend(block);
}
