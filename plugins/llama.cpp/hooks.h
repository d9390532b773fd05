/* What the CPU backend asks about each operation. We run those of operations.h. For any other use
 * of a tensor of ours, the host's kernel is lent the source's bytes. */
#ifndef LOWGEMM_LLAMA_HOOKS_H
#define LOWGEMM_LLAMA_HOOKS_H

#include "layouts.h"

extern const Extension our_extension;

#endif
