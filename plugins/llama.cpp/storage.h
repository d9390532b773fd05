/* Where one buffer's weights live: packed as they load, packed in the cache, or as they came until
 * budget.c finds room to pack them. */
#ifndef LOWGEMM_LLAMA_STORAGE_H
#define LOWGEMM_LLAMA_STORAGE_H

#include "cache.h"
#include "origin.h"

typedef struct Block Block;

enum { LOADING, SETTLED, FIXED };
enum { STORAGE_BUCKETS = 1024 };

typedef struct Storage {
    Weight *weights, *buckets[STORAGE_BUCKETS];
    Remark remark;
    bool wants_cache, wants_locking, packs_late;
    Cache *cache;
    Origin origin;

    /* For those that are packed as they load: one block, unless they grow by over a sixteenth. */
    Block *blocks;
    char *next;
    size_t left, bytes_to_come;

    /* For those that are packed late. */
    char *region;
    size_t region_bytes;
    bool is_in_file;    /* they are in the model's mapped file */
    size_t second_copy; /* and so many bytes of the region hold them again */

    /* For budget.c. */
    atomic_int state;
    struct Storage *next_changeable;
} Storage;

/* False if there is no memory for so many bytes of weights. */
bool storage_init(Storage *storage, size_t bytes);
void storage_free(Storage *storage);

/* NULL if there is no memory. */
Weight *storage_add(Storage *storage, const Tensor *tensor);
Weight *storage_find(const Storage *storage, const Tensor *tensor);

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

#endif
