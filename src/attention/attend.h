/* Attention as the Python extension needs it, beyond the public header. Only the static library has
 * this symbol, and it may change in any release. */
#ifndef LOWGEMM_ATTENTION_ATTEND_H
#define LOWGEMM_ATTENTION_ATTEND_H

#include "team.h"

/* lowgemm_attend, with the same bits. A stopped call returns LOWGEMM_OK and leaves some of `out`
 * unwritten. */
lowgemm_status lowgemm_controlled_attend(const lowgemm_attention *attention, Control control);

#endif
