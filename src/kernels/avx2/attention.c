/* Attention on avx2, which also serves avxvnni. */
#include "kernels/loops/attention.h"

void lowgemm_attend_avx2(const KeyBlock *block) {
    attend(block);
}
