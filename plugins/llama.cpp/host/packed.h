/* A tensor's matrices, packed as one stack into memory that someone else owns. */
#ifndef LOWGEMM_LLAMA_PACKED_H
#define LOWGEMM_LLAMA_PACKED_H

#include "host/tensors.h"
#include "lowgemm.h"

typedef struct {
    size_t count; /* the experts, or the matrices of a batch */
    lowgemm_weights *stack;
} Matrices;

/* Whether the tensor's type and rows are of a kind that lowgemm takes. */
bool is_packable(const ggml_tensor *tensor);

/* Whether it is packable, has no gaps, and has a shape that lowgemm takes. */
bool can_pack_whole(const ggml_tensor *tensor);

/* With room to start on a cache line. 0 if lowgemm refuses the shape: see lowgemm_last_error(). */
size_t packed_bytes(const ggml_tensor *tensor);

/* At most, for a usual model with so many bytes of weights. */
static inline size_t once_packed(size_t bytes) {
    return bytes + bytes / 16;
}

/* `blocks` are the tensor's rows, without gaps. Packing again keeps earlier Matrices valid. */
void pack(const ggml_tensor *tensor, const char *blocks, char *memory);

/* The same, but it drops the blocks' pages as it goes, so the two forms never both take memory. */
void pack_and_drop(const ggml_tensor *tensor, char *blocks, char *memory);

/* None unless the memory holds this tensor, packed. */
Matrices adopt(const ggml_tensor *tensor, char *memory);
void release(Matrices *matrices);

/* They spare generation its TLB misses, but are too coarse for --numa to place. */
void prefer_huge_pages(char *pages, size_t bytes);

#endif
