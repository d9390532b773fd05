/* A slab: one span of one panel, unpacked into the L1 cache. It is all that a microkernel knows of
 * the weights. */
#ifndef LOWGEMM_SLAB_H
#define LOWGEMM_SLAB_H

#include "kernels/loops/passes.h"

typedef struct {
    vint values[SLAB_HALVES * SPAN / 4][PANEL_VECTORS]; /* [quad][half], in the order of use */
    /* A block with sub-blocks is its span's only one, which leaves room for their numbers. */
    union {
        vfloat scales[MAX_BLOCKS][PANEL_VECTORS];
        struct {
            vfloat only_scales[PANEL_VECTORS];
            vint multipliers[MAX_BLOCKS][PANEL_VECTORS];
        };
    };
    union {
        vfloat offsets[MAX_BLOCKS][PANEL_VECTORS];
        struct {
            vfloat only_offsets[PANEL_VECTORS];
            vint side_pairs[MAX_BLOCKS / 2][PANEL_VECTORS];
        };
        Expanded room; /* for a kind without offsets, which spares the widest slabs' stack */
    };
    vint starts[SLAB_HALVES == 1 || LANES == 8 ? MAX_BLOCKS : 1]
               [PANEL_VECTORS]; /* of blocks or runs */
    size_t short_reach;         /* the most that activations may reach for a run to fit in int16 */
} Slab;

INLINE bool has_block_starts(Kind kind) {
    return (kind.form == SIGNED_BYTES && !kind.run) || is_crossed(kind);
}

/* A pass of crossed words takes two panels, so that splitting a tile's rows serves both. */
enum { MOST_SLABS = LANES == 8 && SLAB_HALVES == 2 ? 2 : 1 };

/* Adds the product of a pass's slabs with all of its rows to their totals. */
typedef void Microkernel(Pass *pass, const Slab *slab);

#endif
