/* Where one buffer's weights live: packed in the cache, packed as they load, or as they came until
 * their first graph. That is the usual way, so that a program whose graphs never pass through us
 * keeps them as they are. */
#ifndef LOWGEMM_LLAMA_STORAGE_H
#define LOWGEMM_LLAMA_STORAGE_H

#include "cache/cache.h"
#include "os/origin.h"
#include "weights/weight.h"

enum { STORAGE_BUCKETS = 1024 };

typedef struct Storage {
    Weight *weights, *newest, *buckets[STORAGE_BUCKETS];
    Lot lot;
    bool is_loaders, wants_cache, wants_locking;
    Cache *cache;
    Origin origin;

    char *loaded; /* the slots of those that are packed as they load */
    size_t loaded_bytes, loaded_used;

    char *region; /* and of those that are packed later */
    size_t region_bytes;
    bool is_in_file;    /* they are in the model's mapped file */
    size_t second_copy; /* and so many bytes of the region hold them again */

    /* For budget.c. */
    atomic_bool is_settled;
    struct Storage *next_changeable;
} Storage;

/* False if there is no memory for so many bytes of weights. */
bool storage_init(Storage *storage, size_t bytes);
void storage_free(Storage *storage);

/* NULL if there is no memory. */
Weight *storage_add(Storage *storage, const ggml_tensor *tensor);
Weight *storage_find(const Storage *storage, const ggml_tensor *tensor);

/* Before a weight that has bytes is changed. */
void storage_changes(Storage *storage);

/* As weight_write(). The first write may decide where the weight lives. */
void storage_write(Storage *storage, Weight *weight, const char *from, size_t offset, size_t size);

/* The memory that storage_pack() would add. */
size_t storage_bytes_to_pack(const Storage *storage);

/* No graph may be using the weights. Packing fails if there is no memory, and giving back if the
 * packed copy is now the only one. */
bool storage_pack(Storage *storage);
bool storage_give_back(Storage *storage);

/* If the host locks its model in memory, this does so to the weights as they are now. */
void storage_lock(Storage *storage);

/* Whether a loader has ever filled one. */
bool was_a_model_stored(void);

#endif
