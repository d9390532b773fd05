/* The quantized tensors in watched buffers. A worker makes its tensors anew for each graph, so they
 * are known by their addresses. */
#ifndef LOWGEMM_LLAMA_RESIDENTS_H
#define LOWGEMM_LLAMA_RESIDENTS_H

#include "weights/weight.h"

bool overlaps_resident(const ggml_tensor *owner);

/* For a tensor that overlaps none. Either holds until its bytes are forgotten. */
void pack_resident(const ggml_tensor *owner);
void leave_resident(const ggml_tensor *owner);

/* The packed weight that is this very tensor, or NULL. */
Weight *find_resident(const ggml_tensor *owner);

/* As weight_lend(), for every weight in the tensor's bytes. */
void lend_residents(const ggml_tensor *owner, const ggml_tensor *op, bool writes);

/* Copies these bytes, whether or not some have been given up. */
void read_among_residents(const char *start, size_t bytes, char *copy);

/* Before these bytes are written or freed. A weight that reaches beyond them is restored. */
void forget_residents(const char *start, size_t bytes);

#endif
