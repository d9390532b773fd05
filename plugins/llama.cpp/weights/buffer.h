/* Our buffer type. The host puts a weight there if we support its operation. */
#ifndef LOWGEMM_LLAMA_BUFFER_H
#define LOWGEMM_LLAMA_BUFFER_H

#include "host/buffers.h"
#include "weights/weight.h"

extern ggml_backend_buffer_type *const our_buffer_type;

/* Fills it in, once the host's layout is known. */
void lay_out_buffer_type(void);

/* A watched buffer has our type too. */
static inline bool is_in_our_buffer(const ggml_tensor *tensor) {
    return tensor && tensor->buffer && type_of_buffer(tensor->buffer) == our_buffer_type;
}

/* NULL unless the tensor is one of our weights, or is a view of one. */
Weight *weight_of(const ggml_tensor *use);

/* Before a graph's use of it is planned: decides what form the weights of its buffer have. */
void settle_buffer_of(const ggml_tensor *use);

/* Before a kernel reads or writes the tensor's own bytes. */
void lend(const ggml_tensor *use, const ggml_tensor *op, bool writes);

/* For the empty buffer of a model that is only being measured. */
void count_as_hosts(ggml_backend_buffer *buffer);

#endif
