// A tensor's matrices, packed one after another into memory that someone else owns.
#ifndef LOWGEMM_LLAMA_PACKED_HPP
#define LOWGEMM_LLAMA_PACKED_HPP

#include "adapter.hpp"

// Whether the tensor's type and rows are of a kind that lowgemm takes.
bool is_packable(const ggml_tensor &tensor);

// With room to start on a cache line. 0 if lowgemm refuses the shape: see lowgemm_last_error().
size_t packed_bytes(const ggml_tensor &tensor);

// `blocks` are the tensor's rows, without gaps. Packing again keeps earlier Matrices valid.
void pack(const ggml_tensor &tensor, const char *blocks, char *memory, size_t threads);

// Empty if that fails: see lowgemm_last_error().
Matrices adopt(const ggml_tensor &tensor, char *memory);

#endif
