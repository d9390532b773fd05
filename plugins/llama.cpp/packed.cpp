#include "packed.hpp"

#include "ggml-cpp.h"

#include <strings.h>

#include <algorithm>

namespace {

constexpr size_t FEWEST_BYTES_FOR_THREADS = 256 << 10;

lowgemm_ggml first_matrix(const ggml_tensor &tensor, const char *blocks) {
    const auto n = static_cast<size_t>(tensor.ne[1]), k = static_cast<size_t>(tensor.ne[0]);
    return {sizeof(lowgemm_ggml),        n,      k,
            ggml_type_name(tensor.type), blocks, n * ggml_row_size(tensor.type, tensor.ne[0])};
}

lowgemm_source source_of(const lowgemm_ggml &matrix) {
    lowgemm_source source = {};
    source.struct_size = sizeof source;
    source.ggml = &matrix;
    return source;
}

size_t matrix_count(const ggml_tensor &tensor) {
    return tensor.ne[2] * tensor.ne[3];
}

size_t matrix_stride(const ggml_tensor &tensor) {
    const lowgemm_ggml matrix = first_matrix(tensor, nullptr);
    const lowgemm_source source = source_of(matrix);
    size_t bytes = 0;
    lowgemm_packed_bytes(&source, &bytes);
    return GGML_PAD(bytes, CACHE_LINE);
}

char *aligned(char *memory) {
    return memory + -reinterpret_cast<uintptr_t>(memory) % CACHE_LINE;
}

struct Job {
    const ggml_tensor &tensor;
    const char *blocks;
    char *memory;
};

// With --numa, a thread packs the rows that it will multiply, so their pages land on its node.
// Otherwise the parts rotate, since a small matrix has too few for all the threads.
void pack_share(ggml_tensor *, const ggml_tensor *, int thread, int threads, void *argument) {
    const Job &job = *static_cast<const Job *>(argument);
    const size_t stride = matrix_stride(job.tensor), turn = host().is_numa() ? 0 : 1;
    lowgemm_ggml matrix = first_matrix(job.tensor, job.blocks);
    const lowgemm_source source = source_of(matrix);
    for (size_t i = 0; i < matrix_count(job.tensor); i++) {
        matrix.data = job.blocks + i * matrix.data_bytes;
        expect(lowgemm_pack(&source, job.memory + i * stride, stride, (thread + i * turn) % threads,
                            threads));
    }
}

// As a graph of one node, so that the host starts and places the threads.
bool pack_on_host_threads(Job &job, size_t threads) {
    const ggml_backend_ptr backend(ggml_backend_dev_init(buffer_type()->device, nullptr));
    const ggml_context_ptr context(ggml_init({16 << 10, nullptr, false}));
    if (!backend || !context) return false;
    host().set_threads(backend.get(), static_cast<int>(threads));
    ggml_tensor *unused = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1);
    ggml_cgraph *graph = ggml_new_graph_custom(context.get(), 4, false);
    ggml_build_forward_expand(
        graph, ggml_map_custom1(context.get(), unused, pack_share, GGML_N_TASKS_MAX, &job));
    return ggml_backend_graph_compute(backend.get(), graph) == GGML_STATUS_SUCCESS;
}

} // namespace

bool is_packable(const ggml_tensor &tensor) {
    if (ggml_is_empty(&tensor) || tensor.nb[0] != ggml_type_size(tensor.type)) return false;
    for (size_t i = 0; lowgemm_ggml_type(i); i++)
        if (strcasecmp(lowgemm_ggml_type(i), ggml_type_name(tensor.type)) == 0) return true;
    return false;
}

size_t packed_bytes(const ggml_tensor &tensor) {
    const size_t stride = matrix_stride(tensor);
    return stride ? CACHE_LINE + matrix_count(tensor) * stride : 0;
}

void pack(const ggml_tensor &tensor, const char *blocks, char *memory, size_t threads) {
    Job job = {tensor, blocks, aligned(memory)};
    threads = std::min<size_t>(threads, GGML_MAX_N_THREADS);
    if (threads == 1 || ggml_nbytes(&tensor) < FEWEST_BYTES_FOR_THREADS ||
        !pack_on_host_threads(job, threads))
        pack_share(nullptr, nullptr, 0, 1, &job);
}

Matrices adopt(const ggml_tensor &tensor, char *memory) {
    const size_t stride = matrix_stride(tensor);
    Matrices matrices(matrix_count(tensor));
    for (size_t i = 0; i < matrices.size(); i++) {
        lowgemm_weights *weights = nullptr;
        if (lowgemm_adopt(aligned(memory) + i * stride, stride, &weights) != LOWGEMM_OK) return {};
        matrices[i].reset(weights);
    }
    return matrices;
}
