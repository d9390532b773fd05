/* Attention on neon, which also serves dotprod and i8mm. */
#include "kernels/loops/attention.h"

void lowgemm_attend_neon(const KeyBlock *block) {
    attend(block);
}
