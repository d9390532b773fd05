#include "storage.h"

#include <stdlib.h>

#include "cache_file.h"
#include "loader.h"
#include "origin.h"
#include "pages.h"
#include "summary.h"

/* One of the host's plain buffers. */
struct Block {
    Block *next;
    Buffer *buffer;
};

/* ---- Slots in memory ---- */

static bool add_block(Storage *storage, size_t bytes) {
    Buffer *buffer = ggml.backend_buft_alloc_buffer(ggml.backend_cpu_buffer_type(), bytes);
    Block *block = buffer ? malloc(sizeof *block) : NULL;
    if (!block) {
        ggml.backend_buffer_free(buffer);
        return false;
    }
    *block = (Block){storage->blocks, buffer};
    storage->blocks = block;
    storage->next = ggml.backend_buffer_get_base(buffer);
    storage->left = bytes;
    ask_for_huge_pages(storage->next, bytes);
    return true;
}

static void count_placed(Storage *storage, const Weight *weight) {
    storage->bytes_to_come -= least(storage->bytes_to_come, weight_source_bytes(weight));
}

/* A new block is meant for all of the buffer that is still to come. False if there is no memory. */
static bool give_slot(Storage *storage, Weight *weight) {
    const size_t bytes = whole_lines(most(weight_slot_bytes(&weight->shape), 1));
    if (bytes > storage->left &&
        !add_block(storage, most(bytes, once_packed(storage->bytes_to_come))))
        return false;
    weight->plain = weight->slot = storage->next;
    storage->left -= bytes;
    storage->next += bytes;
    count_placed(storage, weight);
    return true;
}

/* ---- The choice ---- */

/* A host that reads its file needs the memory with or without us. */
static bool host_maps_its_model(void) {
    OpenModels open;
    find_open_models(&open);
    return is_mapped(open.path);
}

void storage_init(Storage *storage, size_t bytes) {
    *storage = (Storage){.bytes_to_come = bytes};
    if (!is_loading_a_model()) return;
    storage->wants_cache = cache_folder() != NULL;
    storage->room = room_for_private_memory();
    storage->bytes_needed = with_host_share(once_packed(bytes));
    storage->is_too_large = storage->bytes_needed > storage->room.bytes && host_maps_its_model();
}

Weight *storage_add(Storage *storage, const Tensor *tensor) {
    Weight *weight = weight_new(tensor);
    if (!weight) return NULL;
    weight->next = storage->weights;
    storage->weights = weight;
    weight->remark = &storage->remark;
    weight->is_only_looked_up = is_only_looked_up(tensor);
    if (weight->is_only_looked_up) {
        count_placed(storage, weight);
        return weight;
    }
    summary_await(weight);
    /* Here the host can still report that there is no memory, which it cannot at a write. */
    return storage->wants_cache || storage->is_too_large || give_slot(storage, weight) ? weight
                                                                                       : NULL;
}

static bool serve_from_cache(Storage *storage, Weight *weight, const char *from) {
    if (storage->wants_cache && !storage->cache && cache_folder())
        storage->cache = cache_new(cache_folder(), storage->weights, &storage->remark);
    return storage->cache && cache_serve(storage->cache, weight, from);
}

static bool leave_in_file(Storage *storage, Weight *weight, const char *from) {
    if (!storage->is_too_large || !weight_stay_in_file(weight, from)) return false;
    if (storage->remark.explains_what_is_left) return true;
    const Remark of_cache = storage->remark;
    set_remark(&storage->remark,
               "the weights stay in the model's file, since packing them would take %.0f MiB and "
               "%s leaves %.0f; %s",
               mebibytes(storage->bytes_needed), storage->room.limit,
               mebibytes(storage->room.bytes),
               *of_cache.text ? of_cache.text
                              : "`lowgemm run --cache` or " CACHE_VARIABLE " maps them packed");
    return storage->remark.explains_what_is_left = true;
}

void storage_write(Storage *storage, Weight *weight, const char *from, size_t offset, size_t size) {
    const bool is_homeless = !weight_start(weight) && !weight->is_only_looked_up;
    if (is_homeless && size == weight_source_bytes(weight)) {
        if (serve_from_cache(storage, weight, from) || leave_in_file(storage, weight, from)) {
            count_placed(storage, weight);
            return;
        }
        if (!give_slot(storage, weight)) give_up("there is no memory for the weights");
    }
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
    while (storage->blocks) {
        Block *block = storage->blocks;
        storage->blocks = block->next;
        ggml.backend_buffer_free(block->buffer);
        free(block);
    }
}
