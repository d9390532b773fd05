/* The loader gives a weight to the first buffer type that takes it: a GPU's pinned memory, then the
 * CPU backend's extra types in their order, then plain memory. */
#ifndef LOWGEMM_LLAMA_PRECEDENCE_H
#define LOWGEMM_LLAMA_PRECEDENCE_H

#include "layouts.h"

/* Whether a copy of the plug-in is among the extra types. */
bool is_listed(void);

/* Adds our type: behind kernels for matrix units, which lowgemm lacks, and ahead of the host's own
 * repacking. Returns false if there is no memory. */
bool enlist(void);
void withdraw(void);

/* The name of what comes before us, or NULL. */
const char *matrix_unit_ahead(void);
const char *gpu_ahead(void);

#endif
