#include "weights/storage.h"

#include <stdlib.h>

#include "os/libraries.h"
#include "os/pages.h"
#include "os/process.h"
#include "weights/loader.h"

static atomic_bool has_stored_a_model;

static bool is_matrix(const Weight *weight) {
    return !weight->is_only_looked_up && can_pack_whole(&weight->shape);
}

/* ---- Packing ---- */

static bool awaits_packing(const Weight *weight) {
    return !weight->slot && !weight->is_written_by_graphs && is_matrix(weight);
}

size_t storage_bytes_to_pack(const Storage *storage) {
    size_t bytes = 0;
    for (const Weight *weight = storage->weights; weight; weight = weight->next) {
        const size_t given_up = weight->source_is == IN_FILE ? 0 : weight_source_bytes(weight);
        if (awaits_packing(weight))
            bytes += most(left_of(packed_bytes(&weight->shape), given_up), 1);
    }
    return bytes;
}

static size_t slots_bytes(const Storage *storage) {
    size_t bytes = 0;
    for (const Weight *weight = storage->weights; weight; weight = weight->next)
        if (awaits_packing(weight)) bytes += packed_bytes(&weight->shape);
    return bytes;
}

static void drop_region(Storage *storage) {
    free_pages(storage->region, storage->region_bytes);
    storage->region = NULL;
    storage->region_bytes = storage->second_copy = 0;
}

/* Under ulimit -d, only the slot being filled is writable. Each change stops all threads. */
bool storage_pack(Storage *storage) {
    const size_t bytes = slots_bytes(storage);
    size_t at = 0;
    if (!(storage->region = new_sealed_pages(bytes))) return false;
    storage->region_bytes = bytes;
    prefer_huge_pages(storage->region, bytes);
    const bool is_open = !has_resource_limit() && unseal(storage->region, bytes);
    for (Weight *weight = storage->weights; weight; weight = weight->next) {
        if (!awaits_packing(weight)) continue;
        const size_t slot_bytes = packed_bytes(&weight->shape);
        if (!is_open && !unseal_within(storage->region, bytes, at, slot_bytes)) continue;
        if (weight->source_is == IN_FILE) storage->second_copy += slot_bytes;
        weight_pack_into(weight, storage->region + at);
        if (!is_open) seal(storage->region, bytes);
        at += slot_bytes;
    }
    seal(storage->region, bytes);
    if (storage->is_settled) storage_lock(storage);
    return true;
}

static bool is_in_region(const Storage *storage, const char *bytes) {
    return (uintptr_t)bytes - (uintptr_t)storage->region < storage->region_bytes;
}

bool storage_give_back(Storage *storage) {
    for (const Weight *weight = storage->weights; weight; weight = weight->next)
        if (is_in_region(storage, weight->slot) && weight->source_is == GIVEN_UP) return false;
    for (Weight *weight = storage->weights; weight; weight = weight->next)
        if (is_in_region(storage, weight->slot)) weight_give_back(weight);
    drop_region(storage);
    storage_lock(storage);
    return true;
}

void storage_lock(Storage *storage) {
    for (Weight *weight = storage->weights; storage->wants_locking && weight;
         weight = weight->next) {
        const char *reason = weight->slot ? lock_pages(weight->slot, packed_bytes(&weight->shape))
                                          : lock_pages(weight->pages, weight->pages_bytes);
        if (!reason) continue;
        say("could not lock the packed weights in memory: %s; see ulimit -l", reason);
        storage->wants_locking = false;
    }
}

/* ---- Loading ---- */

/* As the host's own allocation would find out. It can report that now, and not at a write. */
static bool could_allocate(size_t bytes) {
    char *pages = new_pages(bytes);
    free_pages(pages, bytes);
    return pages != NULL;
}

bool storage_init(Storage *storage, size_t bytes) {
    *storage = (Storage){.is_loaders = is_loading_a_model()};
    storage->wants_cache = storage->is_loaders && cache_folder();
    return storage->wants_cache || (storage->is_loaders && is_a_model_mapped()) ||
           could_allocate(bytes);
}

static size_t bucket_of(const ggml_tensor *tensor) {
    return (uintptr_t)tensor / sizeof *tensor % STORAGE_BUCKETS;
}

Weight *storage_find(const Storage *storage, const ggml_tensor *tensor) {
    Weight *weight = storage->buckets[bucket_of(tensor)];
    while (weight && weight->tensor != tensor) weight = weight->next_in_bucket;
    return weight;
}

Weight *storage_add(Storage *storage, const ggml_tensor *tensor) {
    Weight *weight = weight_new(tensor, &storage->lot);
    if (!weight) return NULL;
    *(storage->newest ? &storage->newest->next : &storage->weights) = weight;
    weight->next_in_bucket = storage->buckets[bucket_of(tensor)];
    storage->newest = storage->buckets[bucket_of(tensor)] = weight;
    weight->is_only_looked_up = is_only_looked_up(tensor);
    if (is_matrix(weight)) storage->lot.matrix_bytes += weight_source_bytes(weight);
    return weight;
}

static Cache *open_cache(Storage *storage) {
    size_t count = 0;
    for (const Weight *weight = storage->weights; weight; weight = weight->next)
        count += is_matrix(weight);
    const ggml_tensor **tensors = allocate(count, sizeof(ggml_tensor *)), **next = tensors;
    for (const Weight *weight = storage->weights; weight; weight = weight->next)
        if (is_matrix(weight)) *next++ = &weight->shape;
    Cache *cache = cache_new(cache_folder(), tensors, count, &storage->lot.remark);
    free(tensors);
    return cache;
}

/* Keeping a model that is not mapped as it comes costs a copy. That is needless where the little
 * that it grows cannot count, and llama.cpp will run it, which makes its backends through us. */
static void reserve_to_pack_as_loaded(Storage *storage) {
    const size_t bytes = slots_bytes(storage);
    storage->loaded_bytes = bytes;
    if (has_resource_limit() || lowgemm_group_memory() != SIZE_MAX ||
        room_in_memory().bytes / 2 < bytes ||
        (host.kind != OLLAMA && !function_anywhere("llama_model_load_from_file")))
        return;
    if ((storage->loaded = new_pages(bytes))) prefer_huge_pages(storage->loaded, bytes);
}

static char *pack_as_loaded(Storage *storage, const Weight *weight, const char *from) {
    if (!storage->loaded_bytes) reserve_to_pack_as_loaded(storage);
    const size_t bytes = packed_bytes(&weight->shape);
    if (!storage->loaded || bytes > storage->loaded_bytes - storage->loaded_used) return NULL;
    char *slot = storage->loaded + storage->loaded_used;
    storage->loaded_used += bytes;
    pack(&weight->shape, from, slot);
    return slot;
}

/* Returns whether the weight now has those bytes, in one form or both. */
static bool place(Storage *storage, Weight *weight, const char *from) {
    if (!storage->wants_locking) storage->wants_locking = host_locks_memory();
    if (storage->is_loaders) has_stored_a_model = true;
    const bool is_in_file = find_origin(&storage->origin, from, weight_source_bytes(weight)) &&
                            weight_stay_in_file(weight, from);
    if (!is_matrix(weight)) return is_in_file;
    if (storage->wants_cache && !storage->cache && cache_folder())
        storage->cache = open_cache(storage);
    char *slot = storage->cache ? cache_serve(storage->cache, &weight->shape, from) : NULL;
    if (!slot && !is_in_file && storage->is_loaders) slot = pack_as_loaded(storage, weight, from);
    if (slot) weight_adopt(weight, slot);
    if (slot && is_in_file) drop_pages(weight->pages, weight->pages_bytes);
    storage->is_in_file |= is_in_file && !slot;
    return slot || is_in_file;
}

void storage_changes(Storage *storage) {
    if (storage->cache) cache_abandon(storage->cache);
}

void storage_write(Storage *storage, Weight *weight, const char *from, size_t offset, size_t size) {
    if (weight->source_is != BLANK)
        storage_changes(storage);
    else if (size == weight_source_bytes(weight) && place(storage, weight, from))
        return;
    weight_write(weight, from, offset, size);
}

void storage_free(Storage *storage) {
    while (storage->weights) {
        Weight *weight = storage->weights;
        storage->weights = weight->next;
        weight_free(weight);
    }
    cache_free(storage->cache);
    free_pages(storage->loaded, storage->loaded_bytes);
    drop_region(storage);
}

bool was_a_model_stored(void) {
    return has_stored_a_model;
}
