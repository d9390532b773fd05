// The plug-in is an extra buffer type of ggml's CPU backend. The host puts a weight there if we
// support its operation, and its own threads then call us to compute that operation.
#ifndef LOWGEMM_LLAMA_ADAPTER_HPP
#define LOWGEMM_LLAMA_ADAPTER_HPP

#include "lowgemm.h"

#include "ggml-backend-impl.h"
#include "ggml-cpu/traits.h"
#include "ggml-impl.h"

#include <memory>
#include <vector>

struct FreeWeights {
    void operator()(lowgemm_weights *weights) const { lowgemm_free(weights); }
};

// A packed tensor: one entry for each expert, or each matrix of a batch.
using Matrices = std::vector<std::unique_ptr<lowgemm_weights, FreeWeights>>;

using Barrier = void (*)(ggml_threadpool *);

// ---- buffer.cpp: where the weights live ----

// Without its device and context.
ggml_backend_buffer_type_t buffer_type();

bool is_ours(const ggml_tensor *tensor);

// Whether the tensor's type and layout can be packed.
bool is_packable(const ggml_tensor *tensor);

// Null unless the tensor is ours and packed. Waits if it is still being packed.
const Matrices *packed_matrices(const ggml_tensor *tensor);

// Whether a tensor of ours, or a view of one, still has the source's bytes at its `data`.
bool host_can_read(const ggml_tensor *tensor);

// ---- product.cpp: MUL_MAT and MUL_MAT_ID ----

bool is_product_we_run(const ggml_tensor *op);

size_t product_work_bytes(const ggml_tensor *op, int threads);

// Every thread of the host's pool calls this at once.
void compute_product(const ggml_compute_params &params, const ggml_tensor *op, Barrier barrier);

#endif
