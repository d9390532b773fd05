#include "storage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "loader.h"
#include "pages.h"
#include "process.h"
#include "summary.h"

struct Block {
    Block *next;
    char *start;
    size_t bytes;
};

static size_t slot_bytes(const Weight *weight) {
    return whole_lines(most(weight_slot_bytes(&weight->shape), 1));
}

/* ---- Packing as they load ---- */

static bool add_block(Storage *storage, size_t bytes) {
    Block *block = malloc(sizeof *block);
    char *start = block ? new_pages(bytes) : NULL;
    if (!start) {
        free(block);
        return false;
    }
    *block = (Block){storage->blocks, start, bytes};
    storage->blocks = block;
    storage->next = start;
    storage->left = bytes;
    return true;
}

static void count_placed(Storage *storage, const Weight *weight) {
    storage->bytes_to_come -= least(storage->bytes_to_come, weight_source_bytes(weight));
}

/* A new block is meant for all of the buffer that is still to come. False if there is no memory. */
static bool give_slot(Storage *storage, Weight *weight) {
    const size_t bytes = slot_bytes(weight);
    if (bytes > storage->left &&
        !add_block(storage, most(bytes, once_packed(storage->bytes_to_come))))
        return false;
    weight->plain = weight->slot = storage->next;
    storage->left -= bytes;
    storage->next += bytes;
    count_placed(storage, weight);
    return true;
}

/* ---- Packing late ---- */

static bool awaits_packing(const Weight *weight) {
    return !weight->slot && weight->plain && !weight->is_only_looked_up &&
           !weight->written_by_graphs && can_pack_whole(&weight->shape);
}

size_t storage_bytes_to_pack(const Storage *storage) {
    size_t bytes = 0;
    for (const Weight *weight = storage->weights; weight; weight = weight->next)
        if (awaits_packing(weight))
            bytes += weight->mapping ? slot_bytes(weight)
                                     : most(slot_bytes(weight) - weight_source_bytes(weight), 1);
    return bytes;
}

static void drop_region(Storage *storage) {
    if (storage->region) munmap(storage->region, storage->region_bytes);
    storage->region = NULL;
    storage->region_bytes = storage->second_copy = 0;
}

/* Under ulimit -d, only the slot that is being filled is writable. Each change stops all threads.
 */
bool storage_pack(Storage *storage) {
    size_t bytes = 0, at = 0;
    for (const Weight *weight = storage->weights; weight; weight = weight->next)
        if (awaits_packing(weight)) bytes += slot_bytes(weight);
    if (!(storage->region = new_sealed_pages(bytes))) return false;
    storage->region_bytes = bytes;
    const bool is_open = !has_resource_limit() && unseal(storage->region, bytes);
    for (Weight *weight = storage->weights; weight; weight = weight->next) {
        if (!awaits_packing(weight)) continue;
        if (!is_open && !unseal_within(storage->region, bytes, at, slot_bytes(weight))) continue;
        if (weight->mapping) storage->second_copy += slot_bytes(weight);
        weight_pack_into(weight, storage->region + at);
        if (!is_open) seal(storage->region, bytes);
        at += slot_bytes(weight);
    }
    seal(storage->region, bytes);
    if (storage->state != LOADING) storage_lock(storage);
    return true;
}

static bool is_in_region(const Storage *storage, const char *bytes) {
    return (uintptr_t)bytes - (uintptr_t)storage->region < storage->region_bytes;
}

bool storage_give_back(Storage *storage) {
    for (const Weight *weight = storage->weights; weight; weight = weight->next)
        if (is_in_region(storage, weight->slot) &&
            (!weight->plain || weight->plain == weight->slot))
            return false;
    for (Weight *weight = storage->weights; weight; weight = weight->next)
        if (is_in_region(storage, weight->slot)) weight_give_back(weight);
    drop_region(storage);
    storage_lock(storage);
    return true;
}

void storage_lock(Storage *storage) {
    for (Weight *weight = storage->weights; storage->wants_locking && weight;
         weight = weight->next) {
        const size_t bytes = weight->slot ? slot_bytes(weight) : weight_source_bytes(weight);
        if (!weight_start(weight) || mlock(weight_start(weight), bytes) == 0) continue;
        say("could not lock the packed weights in memory: %s; see ulimit -l", strerror(errno));
        storage->wants_locking = false;
    }
}

/* ---- The choice ---- */

/* As the host's own allocation would find out. It can report that now, and not at a write. */
static bool could_allocate(size_t bytes) {
    char *pages = new_pages(bytes);
    return pages && munmap(pages, bytes) == 0;
}

/* A model that is not mapped grows only a little. Keeping it as it comes costs a copy, which is
 * worth while only where that little may count. */
bool storage_init(Storage *storage, size_t bytes) {
    *storage = (Storage){.bytes_to_come = bytes};
    if (!is_loading_a_model()) return true;
    const bool is_mapped = is_a_model_mapped();
    storage->wants_cache = cache_folder() != NULL;
    storage->packs_late = is_mapped || has_own_memory_limit() || room_in_memory().bytes / 2 < bytes;
    return is_mapped || storage->wants_cache || could_allocate(bytes);
}

static size_t bucket_of(const Tensor *tensor) {
    return (uintptr_t)tensor / sizeof *tensor % STORAGE_BUCKETS;
}

Weight *storage_find(const Storage *storage, const Tensor *tensor) {
    Weight *weight = storage->buckets[bucket_of(tensor)];
    while (weight && weight->tensor != tensor) weight = weight->next_in_bucket;
    return weight;
}

Weight *storage_add(Storage *storage, const Tensor *tensor) {
    Weight *weight = weight_new(tensor);
    if (!weight) return NULL;
    weight->next = storage->weights;
    weight->next_in_bucket = storage->buckets[bucket_of(tensor)];
    storage->weights = storage->buckets[bucket_of(tensor)] = weight;
    weight->remark = &storage->remark;
    weight->is_only_looked_up = is_only_looked_up(tensor);
    if (weight->is_only_looked_up) {
        count_placed(storage, weight);
        return weight;
    }
    summary_await(weight);
    return storage->wants_cache || storage->packs_late || give_slot(storage, weight) ? weight
                                                                                     : NULL;
}

static bool serve_from_cache(Storage *storage, Weight *weight, const char *from) {
    if (weight->is_only_looked_up) return false;
    if (storage->wants_cache && !storage->cache && cache_folder())
        storage->cache = cache_new(cache_folder(), storage->weights, &storage->remark);
    return storage->cache && cache_serve(storage->cache, weight, from);
}

static bool leave_in_file(Storage *storage, Weight *weight, const char *from) {
    if (!find_origin(&storage->origin, from, weight_source_bytes(weight)) ||
        !weight_stay_in_file(weight, from))
        return false;
    storage->is_in_file |= !weight->is_only_looked_up;
    return true;
}

void storage_write(Storage *storage, Weight *weight, const char *from, size_t offset, size_t size) {
    const bool is_first = !weight_start(weight) && size == weight_source_bytes(weight);
    if (storage->state == LOADING && size == weight_source_bytes(weight) && !storage->wants_locking)
        storage->wants_locking = host_locks_memory();
    if (is_first &&
        (serve_from_cache(storage, weight, from) || leave_in_file(storage, weight, from))) {
        count_placed(storage, weight);
        return;
    }
    if (is_first && !storage->packs_late && !weight->is_only_looked_up) give_slot(storage, weight);
    weight_write(weight, from, offset, size);
}

void storage_free(Storage *storage) {
    while (storage->weights) {
        Weight *weight = storage->weights;
        storage->weights = weight->next;
        summary_forget(weight);
        weight_free(weight);
    }
    cache_free(storage->cache);
    drop_region(storage);
    while (storage->blocks) {
        Block *block = storage->blocks;
        storage->blocks = block->next;
        munmap(block->start, block->bytes);
        free(block);
    }
}
