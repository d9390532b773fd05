/* The quantized tensors in watched buffers. A worker makes its tensors anew for each graph, so they
 * are known by their addresses. */
#ifndef LOWGEMM_LLAMA_RESIDENTS_H
#define LOWGEMM_LLAMA_RESIDENTS_H

#include "weight.h"

bool overlaps_resident(const Tensor *owner);

/* For a tensor that overlaps none. Either holds until its bytes are forgotten. */
void pack_resident(const Tensor *owner, const Remark *remark);
void leave_resident(const Tensor *owner);

/* The packed weight that is this very tensor, or NULL. Any other weight in its bytes is restored
 * for `op`, if there is one. */
Weight *resident_for(const Tensor *owner, const Tensor *op, bool writes);

/* Completes a copy of these bytes with those that were given up. */
void read_residents(const char *start, size_t bytes, char *copy);

/* Before these bytes are written or freed. A weight that reaches beyond them is restored. */
void forget_residents(const char *start, size_t bytes);

#endif
