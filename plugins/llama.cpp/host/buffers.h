/* The host's buffers, whose methods we read and replace. */
#ifndef LOWGEMM_LLAMA_BUFFERS_H
#define LOWGEMM_LLAMA_BUFFERS_H

#include "host/host.h"

static inline Word *type_slot_of(const ggml_backend_buffer *buffer) {
    return words_of(buffer) + host.layout.outline.buffer_methods;
}

static inline ggml_backend_buffer_type *type_of_buffer(const ggml_backend_buffer *buffer) {
    return type_slot_of(buffer)->pointer;
}

static inline void *context_of_buffer(const ggml_backend_buffer *buffer) {
    return type_slot_of(buffer)[CONTEXT_WORD].pointer;
}

static inline Function method_of(const ggml_backend_buffer *buffer, int method) {
    return words_of(buffer)[host.layout.buffer_slots[method]].function;
}

/* Gives it this type, these methods and no others. It is still freed as it was. */
void take_over(ggml_backend_buffer *buffer, ggml_backend_buffer_type *type,
               const Function methods[BUFFER_METHODS]);

/* For the CPU's buffers alone: other backends know theirs by the method that this replaces. */
void before_it_is_freed(ggml_backend_buffer *buffer, void (*notify)(ggml_backend_buffer *));

#endif
