/* Each tensor becomes a weight, which is packed as the host stores it. */
#include "buffer.h"

#include <stdlib.h>
#include <string.h>

#include "budget.h"

/* A packed tensor is a little larger than the place that the host picks for it. So, as in a GPU's
 * buffer, those places are only numbers from here on, until the weight has a real one. */
enum { NOMINAL_BASE = 4096 };

typedef struct {
    Storage storage;
    void (*free_as_host)(Buffer *);
} State;

static Word type_words[TYPE_WORDS];
BufferType *const our_buffer_type = (BufferType *)type_words;

/* ---- A buffer's methods ---- */

static void free_buffer(Buffer *buffer) {
    State *state = context_of_buffer(buffer);
    budget_forget(&state->storage);
    storage_free(&state->storage);
    if (state->free_as_host) state->free_as_host(buffer); /* in Ollama, this deletes it */
    free(state);
}

static void *get_base(Buffer *buffer) {
    (void)buffer;
    return (void *)(uintptr_t)NOMINAL_BASE; // NOLINT(performance-no-int-to-ptr)
}

static int init_tensor(Buffer *buffer, Tensor *tensor) {
    if (tensor->view_src) return STATUS_SUCCESS;
    State *state = context_of_buffer(buffer);
    Weight *weight = storage_add(&state->storage, tensor);
    if (!weight) return STATUS_NO_MEMORY;
    if (weight->slot) tensor->data = weight->slot;
    return STATUS_SUCCESS;
}

static void set_tensor(Buffer *buffer, Tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    State *state = context_of_buffer(buffer);
    Weight *weight = weight_of(tensor);
    const bool may_move = !weight->slot;
    storage_write(&state->storage, weight, data, offset_of_row(tensor, 0, 0, 0) + offset, size);
    if (may_move && !tensor->view_src) tensor->data = weight_start(weight);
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
    const State *state = context_of_buffer(buffer);
    for (Weight *weight = state->storage.weights; weight; weight = weight->next)
        weight_clear(weight, value);
}

/* NULL for a tensor in any other buffer, a watched one included. */
static Storage *storage_of(const Tensor *owner) {
    if (!is_in_our_buffer(owner) || method_of(owner->buffer, BUFFER_FREE) != (Function)free_buffer)
        return NULL;
    return &((State *)context_of_buffer(owner->buffer))->storage;
}

/* Only a resident is known by `extra`: the host's fastest kernels shun a tensor that has one. */
Weight *weight_of(const Tensor *tensor) {
    const Tensor *owner = tensor ? owner_of(tensor) : NULL;
    if (!is_in_our_buffer(owner)) return NULL;
    const Storage *storage = storage_of(owner);
    return storage ? storage_find(storage, owner) : owner->extra;
}

void settle_weights_of(const Tensor *op) {
    for (size_t i = 0; i <= SOURCES; i++) {
        const Tensor *use = i < SOURCES ? op->src[i] : op;
        Storage *storage = use ? storage_of(owner_of(use)) : NULL;
        if (storage) budget_settle(storage);
    }
}

void count_as_hosts(Buffer *buffer) {
    words_of(buffer)[host.layout.outline.buffer_methods].pointer = ggml.backend_cpu_buffer_type();
}

/* ---- The type's methods ---- */

/* The host's constructor takes its table by value, in a size that differs among hosts. So the host
 * makes a buffer around our state, which it never reads, and we replace the methods. */
static Buffer *allocate_buffer(BufferType *type, size_t size) {
    static const Function methods[BUFFER_METHODS] = {[BUFFER_FREE] = (Function)free_buffer,
                                                     [BUFFER_BASE] = (Function)get_base,
                                                     [BUFFER_INIT_TENSOR] = (Function)init_tensor,
                                                     [BUFFER_MEMSET] = (Function)memset_tensor,
                                                     [BUFFER_SET] = (Function)set_tensor,
                                                     [BUFFER_GET] = (Function)get_tensor,
                                                     [BUFFER_CLEAR] = (Function)clear};
    (void)type;
    State *state = aligned_alloc(CACHE_LINE, whole_lines(sizeof *state));
    if (!state) return NULL;
    if (!storage_init(&state->storage, size)) {
        free(state);
        return NULL;
    }
    Buffer *buffer = ggml.backend_cpu_buffer_from_ptr(state, size);
    state->free_as_host = (void (*)(Buffer *))method_of(buffer, BUFFER_FREE);
    take_over(buffer, methods);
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

/* Each word is written once, since another thread may be calling a method. */
void take_over(Buffer *buffer, const Function methods[BUFFER_METHODS]) {
    const int *slots = host.layout.buffer_slots, count = host.layout.outline.buffer_methods;
    Word ours[MOST_METHODS + 1] = {0};
    for (size_t i = 0; i < BUFFER_METHODS; i++) ours[slots[i]].function = methods[i];
    ours[count].pointer = our_buffer_type;
    for (int i = 0; i <= count; i++) words_of(buffer)[i] = ours[i];
}
