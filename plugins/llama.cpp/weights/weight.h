/* A tensor of ours. It is packed where it can be, yet looks to the host like its own bytes.
 *
 * The tensor's `data` is always the place of those bytes, and never of the packed ones. So a graph
 * that goes round us either reads the right bytes, or faults where they have been given up. */
#ifndef LOWGEMM_LLAMA_WEIGHT_H
#define LOWGEMM_LLAMA_WEIGHT_H

#include <stdatomic.h>

#include "host/packed.h"
#include "os/threads.h"

typedef struct View View;

/* What the weights of one buffer have in common. */
typedef struct {
    Remark remark;
    size_t matrix_bytes; /* of those that a model's pass should multiply by; 0 if unknown */
} Lot;

typedef struct Weight {
    struct Weight *next, *next_in_bucket; /* in its buffer */
    const ggml_tensor *tensor;            /* only to compare with: it may be gone */
    ggml_tensor shape;
    const Lot *lot;
    bool is_only_looked_up;

    /* The source's bytes: in pages of its own, or in a buffer of the host's. */
    enum { BLANK, IN_FILE, IN_MEMORY, GIVEN_UP } source_is;
    char *source, *pages;
    size_t pages_bytes;
    bool may_move; /* nothing but its tensor has the address yet */

    /* Without a slot it is not packed. */
    char *slot;
    Matrices packed;
    View *views;
    size_t view_bytes;

    bool is_stale;             /* the source is newer than what is packed */
    bool is_written_by_graphs; /* at any time, so the host multiplies by it */
    Mutex mutex;               /* several contexts may plan their graphs at once */
} Weight;

/* Changes whenever a plan that was made earlier may no longer hold. */
extern atomic_size_t weights_epoch;

/* It holds zeros. NULL if there is no memory. */
Weight *weight_new(const ggml_tensor *tensor, const Lot *lot);

/* For a tensor whose bytes stay the host's. */
Weight *weight_in_place(const ggml_tensor *tensor, const Lot *lot);
void weight_free(Weight *weight);

/* Moves a blank weight to these bytes, which must be in a file's shared mapping. */
bool weight_stay_in_file(Weight *weight, const char *from);

/* Once a view has its address. */
void weight_keep_address(Weight *weight);

/* Each gives it a slot, which is sealed afterwards: one that holds it already, or an empty one.
 * Unless the source is a file, it is given up until it is needed again. */
void weight_adopt(Weight *weight, char *slot);
void weight_pack_into(Weight *weight, char *slot);

/* Undoes that, for a weight that still has its source. */
void weight_give_back(Weight *weight);

/* Offsets count the source's bytes. */
void weight_write(Weight *weight, const char *from, size_t offset, size_t size);
void weight_fill(Weight *weight, uint8_t value, size_t offset, size_t size);
void weight_read(Weight *weight, char *to, size_t offset, size_t size);

/* Those of the tensor or of a view of it, which is packed at first use. NULL if the host must do
 * the work. */
const Matrices *weight_matrices(Weight *weight, const ggml_tensor *use);

/* Brings the source back. `op`, if any, is named as the cause. */
void weight_lend(Weight *weight, const ggml_tensor *op, bool writes);

static inline size_t weight_source_bytes(const Weight *weight) {
    return ggml.nbytes(&weight->shape);
}

#endif
