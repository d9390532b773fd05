/* Each tensor becomes a weight, which is packed as the host stores it. */
#include "buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "loader.h"
#include "storage.h"

/* A packed tensor is a little larger than the place that the host picks for it. So, as in a GPU's
 * buffer, those places are only numbers from here on, until the weight has a real one. */
enum { NOMINAL_BASE = 4096 };

typedef struct {
    Storage storage;
    size_t tensors_awaited;
    bool locking_failed;
    void (*free_as_host)(Buffer *);
} State;

static Word type_words[TYPE_WORDS];
BufferType *const our_buffer_type = (BufferType *)type_words;

static void lock(State *state, const Weight *weight) {
    const size_t bytes =
        weight->slot ? weight_slot_bytes(&weight->shape) : weight_source_bytes(weight);
    if (state->locking_failed || mlock(weight_start(weight), bytes) == 0) return;
    say("could not lock the packed weights in memory: %s; see ulimit -l", strerror(errno));
    state->locking_failed = true;
}

/* ---- A buffer's methods ---- */

static void free_buffer(Buffer *buffer) {
    State *state = context_of_buffer(buffer);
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
    Weight *weight = tensor->extra = storage_add(&state->storage, tensor);
    if (!weight) return STATUS_NO_MEMORY;
    state->tensors_awaited++;
    if (weight->slot) tensor->data = weight->slot;
    return STATUS_SUCCESS;
}

static void set_tensor(Buffer *buffer, Tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    State *state = context_of_buffer(buffer);
    Weight *weight = weight_of(tensor);
    const bool may_move = !weight->slot;
    storage_write(&state->storage, weight, data, offset_of_row(tensor, 0, 0, 0) + offset, size);
    if (may_move && !tensor->view_src) {
        tensor->data = weight_start(weight);
        if (!weight->slot) tensor->extra = NULL; /* the host's fastest kernels shun any other */
    }
    if (size != weight_source_bytes(weight) || state->tensors_awaited == 0) return;
    state->tensors_awaited--;
    if (host_locks_memory()) lock(state, weight);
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

Weight *weight_of(const Tensor *tensor) {
    const Tensor *owner = tensor ? owner_of(tensor) : NULL;
    if (!is_in_our_buffer(owner)) return NULL;
    if (owner->extra || method_of(owner->buffer, BUFFER_FREE) != (Function)free_buffer)
        return owner->extra;
    Weight *weight = ((const State *)context_of_buffer(owner->buffer))->storage.weights;
    while (weight && weight->tensor != owner) weight = weight->next;
    return weight;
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
    Buffer *buffer = ggml.backend_cpu_buffer_from_ptr(state, size);
    *state = (State){.free_as_host = (void (*)(Buffer *))method_of(buffer, BUFFER_FREE)};
    storage_init(&state->storage, size);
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

void take_over(Buffer *buffer, const Function methods[BUFFER_METHODS]) {
    Word *words = words_of(buffer);
    const int *slots = host.layout.buffer_slots, count = host.layout.outline.buffer_methods;
    memset(words, 0, count * sizeof *words);
    for (size_t i = 0; i < BUFFER_METHODS; i++) words[slots[i]].function = methods[i];
    words[count].pointer = our_buffer_type;
}
