/* The export as the Python extension needs it, beyond the public header. It serves all weights that
 * came from no GGUF type: with a g_idx too, and in XNNPACK's blocks that are no power of two. */
#ifndef LOWGEMM_NBITS_EXPORT_H
#define LOWGEMM_NBITS_EXPORT_H

#include "lowgemm.h"

/* The shape, types and byte lengths, with null pointers. */
lowgemm_nbits lowgemm_exported_layout(const lowgemm_weights *weights);

/* Writes buffers of those lengths. */
void lowgemm_export_tensors(const lowgemm_weights *weights, uint8_t *codes, uint8_t *scales,
                            uint8_t *zero_points, uint8_t *g_idx);

#endif
