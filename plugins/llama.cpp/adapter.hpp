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

constexpr size_t CACHE_LINE = 64;

struct FreeWeights {
    void operator()(lowgemm_weights *weights) const { lowgemm_free(weights); }
};

// A packed tensor: one entry for each expert, or each matrix of a batch.
using Matrices = std::vector<std::unique_ptr<lowgemm_weights, FreeWeights>>;

// These calls fail only on bad arguments, which would be a fault in the plug-in.
inline void expect(lowgemm_status status) {
    if (status != LOWGEMM_OK) GGML_ABORT("lowgemm: %s", lowgemm_last_error());
}

inline char *address(const ggml_tensor *tensor, int64_t i0, int64_t i1, int64_t i2, int64_t i3) {
    const size_t *nb = tensor->nb;
    return static_cast<char *>(tensor->data) + i0 * nb[0] + i1 * nb[1] + i2 * nb[2] + i3 * nb[3];
}

// In the bytes of the tensor that it is a view of, or else in its own.
inline size_t offset_of_row(const ggml_tensor &use, int64_t i1, int64_t i2, int64_t i3) {
    return (use.view_src ? use.view_offs : 0) + i1 * use.nb[1] + i2 * use.nb[2] + i3 * use.nb[3];
}

// ---- plugin.cpp: joining the host ----

struct Host {
    void (*barrier)(ggml_threadpool *);
    bool (*is_numa)();
    ggml_backend_set_n_threads_t set_threads;
    size_t packing_threads;
};

const Host &host();

// ---- precedence.cpp: who is asked for a weight before us ----

void insert_among(std::vector<ggml_backend_buffer_type_t> &extra_types, bool has_sme);
void warn_of_gpus();

// ---- loader.cpp: what the loader's questions tell about the load that follows ----

// Whether to take the weight of a trial operation.
bool answer_loader(const ggml_tensor *op);

bool is_only_looked_up(const ggml_tensor *tensor);
bool host_locks_memory();

// ---- buffer.cpp: where the weights live ----

// Without its device and context.
ggml_backend_buffer_type_t buffer_type();

// ---- hooks.cpp: which operations we run ----

ggml::cpu::extra_buffer_type *new_hooks();

// ---- attention.cpp: FLASH_ATTN_EXT ----

// Null for a node that we leave to the host.
ggml::cpu::tensor_traits *attention_for(const ggml_tensor *op);

// ---- product.cpp: MUL_MAT and MUL_MAT_ID. lookup.cpp: GET_ROWS ----

// These judge all but whether the weight is ours.
bool is_product_we_run(const ggml_tensor *op);
bool is_lookup_we_run(const ggml_tensor *op);

size_t product_work_bytes(const ggml_tensor *op, const Matrices &matrices, int threads);

// Every thread of the host's pool calls these at once. Until their first barrier, only thread 0
// reads the matrices. A lookup's are those of the whole tensor, even if it reads a view.
void compute_product(const ggml_compute_params &params, const ggml_tensor *op,
                     const Matrices &matrices);
void compute_lookup(const ggml_compute_params &params, const ggml_tensor *op,
                    const Matrices &matrices);

#endif
