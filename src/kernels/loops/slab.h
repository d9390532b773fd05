/* A slab: one span of one panel, unpacked into the L1 cache. It is all that a microkernel knows of
 * the weights. */
#ifndef LOWGEMM_SLAB_H
#define LOWGEMM_SLAB_H

#include "kernels/loops/passes.h"

typedef struct {
    vint values[SLAB_HALVES * SPAN / 4][PANEL_VECTORS]; /* [quad][half], in the order of use */
    vfloat scales[MAX_BLOCKS][PANEL_VECTORS];
    union {
        vfloat offsets[MAX_BLOCKS][PANEL_VECTORS];
        struct { /* a block with sub-blocks is the span's only one */
            vfloat first_offsets[PANEL_VECTORS];
            vint side_pairs[MAX_BLOCKS / 2][PANEL_VECTORS];
        };
    };
    union {
        vint starts[MAX_BLOCKS][PANEL_VECTORS]; /* of each block's sum, for SIGNED_BYTES */
        struct {
            vint first_starts[PANEL_VECTORS];
            vint multipliers[MAX_BLOCKS][PANEL_VECTORS];
        };
    };
} Slab;

/* Adds the product of a slab with all of a pass's rows to their totals. */
typedef void Microkernel(Pass *pass, const Slab *slab);

#endif
