/* The loader gives a weight to the first buffer type that takes it: a GPU's pinned memory, then the
 * CPU backend's extra types in their order, then plain memory. */
#ifndef LOWGEMM_LLAMA_PRECEDENCE_H
#define LOWGEMM_LLAMA_PRECEDENCE_H

#include "host/layouts.h"

typedef ggml_backend_buffer_type **ExtraTypes; /* NULL ends them */

/* The host's with ours among them: behind kernels for matrix units, which lowgemm lacks, and ahead
 * of its own repacking. The first call decides. */
ExtraTypes extra_types_with_ours(ExtraTypes hosts);

/* The name of what comes before us, or NULL. */
const char *matrix_unit_ahead(void);
const char *gpu_ahead(void);

/* NULL if the host has none, or does not tell. */
ggml_backend_device *device_named(const char *name);

#endif
