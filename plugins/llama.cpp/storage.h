/* Where one buffer's weights live: packed in the host's memory, packed in the cache, or left in the
 * model's mapped file when memory is short. */
#ifndef LOWGEMM_LLAMA_STORAGE_H
#define LOWGEMM_LLAMA_STORAGE_H

#include "cache.h"
#include "process.h"

typedef struct Block Block;

typedef struct {
    Weight *weights;
    size_t bytes_to_come; /* of the weights that have no slot yet, as the host counts them */
    Remark remark;

    Block *blocks; /* one, unless packing grows by over a sixteenth */
    char *next;
    size_t left;

    bool wants_cache, is_too_large;
    Room room;
    size_t bytes_needed;
    Cache *cache;
} Storage;

void storage_init(Storage *storage, size_t bytes);
void storage_free(Storage *storage);

/* NULL if there is no memory. */
Weight *storage_add(Storage *storage, const Tensor *tensor);

/* As weight_write(). The first write may decide where the weight lives. */
void storage_write(Storage *storage, Weight *weight, const char *from, size_t offset, size_t size);

#endif
