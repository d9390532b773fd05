/* A tensor of ours. It is packed where it can be, yet looks to the host like its own bytes. */
#ifndef LOWGEMM_LLAMA_WEIGHT_H
#define LOWGEMM_LLAMA_WEIGHT_H

#include <pthread.h>
#include <stdatomic.h>

#include "messages.h"
#include "packed.h"

typedef struct View View;

typedef struct Weight {
    struct Weight *next, *next_in_bucket; /* in its buffer */
    const Tensor *tensor;                 /* only to compare with: it may be gone */
    Tensor shape;
    bool is_only_looked_up;

    /* Without a slot it is not packed. */
    char *slot;
    bool slot_is_read_only;
    Matrices packed;
    View *views;
    size_t view_bytes;

    /* The source's bytes, where they exist: in the slot while it is not packed, else in the copy,
     * the mapping, or the home that the host gave it. */
    char *plain, *copy, *mapping, *home;
    size_t mapping_bytes;

    atomic_bool stale;      /* `plain` is newer than what is packed */
    bool written_by_graphs; /* and may become so at any time */
    pthread_mutex_t mutex;  /* several contexts may plan their graphs at once */

    /* For summary.c. */
    atomic_size_t counted_in;
    const Remark *remark;
} Weight;

/* The room that a tensor needs in its buffer, packed or not. */
size_t weight_slot_bytes(const Tensor *tensor);

/* It has no slot and no bytes. NULL if there is no memory. */
Weight *weight_new(const Tensor *tensor);
void weight_free(Weight *weight);

/* Two more ways for a new weight to get its bytes. */

/* From whole pages of a private, read-only mapping. False unless they hold it, packed. */
bool weight_adopt(Weight *weight, char *slot);

/* Where they are, which must be in a file's shared mapping. */
bool weight_stay_in_file(Weight *weight, const char *from);

/* For a weight that has bytes but no slot. The caller then seals the slot. Unless the bytes are a
 * file's, their pages are given up until they are needed again. */
void weight_pack_into(Weight *weight, char *slot);

/* Undoes that, for a weight that still has its bytes. */
void weight_give_back(Weight *weight);

/* Offsets count the source's bytes. */
void weight_write(Weight *weight, const char *from, size_t offset, size_t size);
void weight_read(Weight *weight, char *to, size_t offset, size_t size);
void weight_clear(Weight *weight, uint8_t value);

/* Those of the tensor or of a view of it, which is packed at first use. NULL if the host must do
 * the product. */
const Matrices *weight_matrices(Weight *weight, const Tensor *use);

/* Brings back the source's bytes and returns them. `op`, if any, is named as the cause. */
char *weight_restore(Weight *weight, const Tensor *op, bool writes);

/* Points the tensor, or a view of it, at the source's bytes, so that the host can run `op`. */
void weight_lend(Weight *weight, Tensor *use, const Tensor *op);

/* Packs again whatever the bytes have changed under. */
void weight_refresh(Weight *weight);

static inline bool weight_is_packed(const Weight *weight) {
    return weight->packed.count > 0;
}

static inline size_t weight_source_bytes(const Weight *weight) {
    return ggml.nbytes(&weight->shape);
}

static inline char *weight_start(const Weight *weight) {
    return weight->slot ? weight->slot : weight->plain;
}

#endif
