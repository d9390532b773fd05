// Several threads multiply by one new weight at once, in a plain buffer. Under an RPC worker's name
// the plug-in packs it then. Fails unless they all get what a later product does.
#include "ggml-cpp.h"
#include "ggml-cpu.h"

#include <atomic>
#include <future>
#include <numeric>
#include <vector>

namespace {

constexpr int64_t K = 1024, N = 4096, THREADS = 4;

ggml_context_ptr new_context() {
    return ggml_context_ptr(ggml_init({1 << 20, nullptr, true}));
}

ggml_backend_buffer_ptr allocate(const ggml_context_ptr &context) {
    return ggml_backend_buffer_ptr(
        ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_cpu_buffer_type()));
}

std::vector<float> multiply(ggml_tensor *weight, std::atomic<int> *unready) {
    const ggml_context_ptr context = new_context();
    ggml_tensor *x = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, K);
    ggml_tensor *y = ggml_mul_mat(context.get(), weight, x);
    const ggml_backend_buffer_ptr buffer = allocate(context);
    std::vector<float> values(N, 1);
    ggml_backend_tensor_set(x, values.data(), 0, ggml_nbytes(x));
    ggml_cgraph *graph = ggml_new_graph(context.get());
    ggml_build_forward_expand(graph, y);
    const ggml_backend_ptr backend(
        ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    ggml_backend_cpu_set_n_threads(backend.get(), 1);
    for (--*unready; *unready > 0;) {
    }
    ggml_backend_graph_compute(backend.get(), graph);
    ggml_backend_tensor_get(y, values.data(), 0, ggml_nbytes(y));
    return values;
}

bool threads_agree(const std::vector<char> &blocks) {
    const ggml_context_ptr context = new_context();
    ggml_tensor *weight = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q8_0, K, N);
    const ggml_backend_buffer_ptr buffer = allocate(context);
    ggml_backend_tensor_set(weight, blocks.data(), 0, blocks.size());
    std::atomic<int> unready(THREADS);
    std::vector<std::future<std::vector<float>>> firsts(THREADS);
    for (auto &first : firsts) first = std::async(std::launch::async, multiply, weight, &unready);
    for (auto &first : firsts) first.wait();
    const std::vector<float> later = multiply(weight, &unready);
    std::vector<char> kept(blocks.size());
    ggml_backend_tensor_get(weight, kept.data(), 0, kept.size());
    bool agree = kept == blocks;
    for (auto &first : firsts) agree &= first.get() == later;
    return agree;
}

} // namespace

int main() {
    ggml_backend_load_all();
    std::vector<float> values(K * N);
    std::iota(values.begin(), values.end(), 1.0F);
    std::vector<char> blocks(N * ggml_row_size(GGML_TYPE_Q8_0, K));
    ggml_quantize_chunk(GGML_TYPE_Q8_0, values.data(), blocks.data(), 0, N, K, nullptr);
    for (int round = 0; round < 10; round++)
        if (!threads_agree(blocks)) return 1;
    return 0;
}
