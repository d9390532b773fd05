/* Our buffer type. The host puts a weight there if we support its operation. */
#ifndef LOWGEMM_LLAMA_BUFFER_H
#define LOWGEMM_LLAMA_BUFFER_H

#include "weight.h"

#define BUFFER_TYPE_NAME "CPU_LOWGEMM"

extern BufferType *const our_buffer_type;

/* Fills it in, once the host's layout is known. */
void lay_out_buffer_type(const Extension *extension);

/* Gives one of the host's buffers our type, these methods and no others. */
void take_over(Buffer *buffer, const Function methods[BUFFER_METHODS]);

static inline bool is_in_our_buffer(const Tensor *tensor) {
    return tensor && tensor->buffer && type_of_buffer(tensor->buffer) == our_buffer_type;
}

/* NULL unless the tensor is one of our weights, or is a view of one. */
Weight *weight_of(const Tensor *tensor);

/* Before a node is planned: decides what form the weights of its tensors' buffers have. */
void settle_weights_of(const Tensor *op);

/* For the empty buffer of a model that is only being measured. */
void count_as_hosts(Buffer *buffer);

#endif
