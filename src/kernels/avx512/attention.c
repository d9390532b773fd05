/* Attention on avx512, which also serves avx512vnni. */
#include "kernels/loops/attention.h"

void lowgemm_attend_avx512(const KeyBlock *block) {
    attend(block);
}
