/* Each tensor gets a slot in one of the host's plain buffers, and is packed into it as the host
 * stores it. */
#include "buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "loader.h"
#include "messages.h"
#include "summary.h"

/* A packed tensor is a little larger than the place that the host picks for it. So, as in a GPU's
 * buffer, those places are only numbers from here on, and init_tensor() gives each a real one. */
enum { NOMINAL_BASE = 4096, HUGE_PAGE = 2 << 20 };

typedef struct Block {
    struct Block *next;
    Buffer *buffer;
} Block;

typedef struct {
    Block *blocks; /* one, unless packing grows by over a sixteenth */
    char *next;
    size_t left;
    Weight *weights;
    size_t tensors_awaited;
    bool locking_failed;
    void (*free_as_host)(Buffer *);
} Storage;

static Word type_words[TYPE_WORDS];
BufferType *const our_buffer_type = (BufferType *)type_words;

/* They spare decode its TLB misses, but are too coarse for --numa to place. */
static void ask_for_huge_pages(char *start, size_t bytes) {
    const size_t gap = -(uintptr_t)start % HUGE_PAGE;
    if (bytes >= gap + HUGE_PAGE && !host.is_numa())
        madvise(start + gap, (bytes - gap) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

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

/* A new block is meant for all of the buffer that is still to come. NULL if there is no memory. */
static char *take_slot(Storage *storage, size_t bytes, size_t still_to_come) {
    bytes = whole_lines(most(bytes, 1));
    if (bytes > storage->left &&
        !add_block(storage, most(bytes, still_to_come + still_to_come / 16)))
        return NULL;
    storage->left -= bytes;
    storage->next += bytes;
    return storage->next - bytes;
}

static void lock(Storage *storage, const Weight *weight) {
    const size_t bytes =
        weight->slot ? weight_slot_bytes(&weight->shape) : weight_source_bytes(weight);
    if (storage->locking_failed || mlock(weight_start(weight), bytes) == 0) return;
    say("could not lock the packed weights in memory: %s; see ulimit -l", strerror(errno));
    storage->locking_failed = true;
}

/* ---- A buffer's methods ---- */

static void free_buffer(Buffer *buffer) {
    Storage *storage = context_of_buffer(buffer);
    while (storage->weights) {
        Weight *weight = storage->weights;
        storage->weights = weight->next;
        summary_forget(weight);
        weight_free(weight);
    }
    while (storage->blocks) {
        Block *block = storage->blocks;
        storage->blocks = block->next;
        ggml.backend_buffer_free(block->buffer);
        free(block);
    }
    if (storage->free_as_host) storage->free_as_host(buffer); /* in Ollama, this deletes it */
    free(storage);
}

static void *get_base(Buffer *buffer) {
    (void)buffer;
    return (void *)(uintptr_t)NOMINAL_BASE; // NOLINT(performance-no-int-to-ptr)
}

static int init_tensor(Buffer *buffer, Tensor *tensor) {
    if (tensor->view_src) return STATUS_SUCCESS;
    Storage *storage = context_of_buffer(buffer);
    char *slot = NULL;
    if (!is_only_looked_up(tensor)) {
        const size_t place = (uintptr_t)tensor->data - NOMINAL_BASE;
        slot = take_slot(storage, weight_slot_bytes(tensor),
                         ggml.backend_buffer_get_size(buffer) - place);
        if (!slot) return STATUS_NO_MEMORY;
    }
    Weight *weight = weight_new(tensor, slot);
    if (!weight) return STATUS_NO_MEMORY;
    weight->next = storage->weights;
    storage->weights = tensor->extra = weight;
    storage->tensors_awaited++;
    tensor->data = weight_start(weight);
    summary_await(weight);
    return STATUS_SUCCESS;
}

static void set_tensor(Buffer *buffer, Tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    Storage *storage = context_of_buffer(buffer);
    Weight *weight = weight_of(tensor);
    weight_write(weight, data, offset_of_row(tensor, 0, 0, 0) + offset, size);
    if (!weight->slot && !tensor->view_src) tensor->data = weight_start(weight); /* it may move */
    if (size != weight_source_bytes(weight) || storage->tensors_awaited == 0) return;
    storage->tensors_awaited--;
    if (host_locks_memory()) lock(storage, weight);
}

static void get_tensor(Buffer *buffer, const Tensor *tensor, void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    weight_read(weight_of(tensor), data, offset_of_row(tensor, 0, 0, 0) + offset, size);
}

static void memset_tensor(Buffer *buffer, Tensor *tensor, uint8_t value, size_t offset,
                          size_t size) {
    char *bytes = malloc(most(size, 1));
    if (!bytes) give_up("there is no memory to fill a weight from");
    set_tensor(buffer, tensor, memset(bytes, value, size), offset, size);
    free(bytes);
}

static void clear(Buffer *buffer, uint8_t value) {
    const Storage *storage = context_of_buffer(buffer);
    for (Weight *weight = storage->weights; weight; weight = weight->next)
        weight_clear(weight, value);
}

/* ---- The type's methods ---- */

/* The host's constructor takes its table by value, in a size that differs among hosts. So the host
 * makes a buffer around our storage, which it never reads, and we replace the methods. */
static Buffer *allocate_buffer(BufferType *type, size_t size) {
    static const Function methods[BUFFER_METHODS] = {[BUFFER_FREE] = (Function)free_buffer,
                                                     [BUFFER_BASE] = (Function)get_base,
                                                     [BUFFER_INIT_TENSOR] = (Function)init_tensor,
                                                     [BUFFER_MEMSET] = (Function)memset_tensor,
                                                     [BUFFER_SET] = (Function)set_tensor,
                                                     [BUFFER_GET] = (Function)get_tensor,
                                                     [BUFFER_CLEAR] = (Function)clear};
    Storage *storage = aligned_alloc(CACHE_LINE, whole_lines(sizeof *storage));
    if (!storage) return NULL;
    Buffer *buffer = ggml.backend_cpu_buffer_from_ptr(storage, size);
    Word *words = words_of(buffer);
    const int *slots = host.layout.buffer_slots, count = host.layout.outline.buffer_methods;
    *storage = (Storage){.free_as_host = (void (*)(Buffer *))words[slots[BUFFER_FREE]].function};
    memset(words, 0, count * sizeof *words);
    for (size_t i = 0; i < BUFFER_METHODS; i++) words[slots[i]].function = methods[i];
    words[count].pointer = type;
    return buffer;
}

static const char *get_name(BufferType *type) {
    (void)type;
    return BUFFER_TYPE_NAME;
}

static size_t get_alignment(BufferType *type) {
    (void)type;
    return ggml.backend_buft_get_alignment(ggml.backend_cpu_buffer_type());
}

void lay_out_buffer_type(const Extension *extension) {
    const int *slots = host.layout.type_slots, count = host.layout.outline.type_methods;
    type_words[slots[TYPE_NAME]].function = (Function)get_name;
    type_words[slots[TYPE_ALLOCATE]].function = (Function)allocate_buffer;
    type_words[slots[TYPE_ALIGNMENT]].function = (Function)get_alignment;
    type_words[count].pointer = host.device;
    type_words[count + CONTEXT_WORD].pointer = (void *)extension;
}
