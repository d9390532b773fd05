/* Our buffer type. The host puts a weight there if we support its operation. */
#ifndef LOWGEMM_LLAMA_BUFFER_H
#define LOWGEMM_LLAMA_BUFFER_H

#include "weight.h"

#define BUFFER_TYPE_NAME "CPU_LOWGEMM"

extern BufferType *const our_buffer_type;

/* Fills it in, once the host's layout is known. */
void lay_out_buffer_type(const Extension *extension);

static inline bool is_in_our_buffer(const Tensor *tensor) {
    return tensor && tensor->buffer && type_of_buffer(tensor->buffer) == our_buffer_type;
}

/* NULL unless the tensor is in our buffer, or is a view of one that is. */
static inline Weight *weight_of(const Tensor *tensor) {
    return tensor && is_in_our_buffer(owner_of(tensor)) ? owner_of(tensor)->extra : NULL;
}

#endif
