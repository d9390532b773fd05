// Before it loads a model, llama.cpp tries each weight's operation on us, on the same thread. It
// tells a buffer neither how a tensor will be used nor what the user asked for, so we note that
// here.
#include "packed.hpp"

#include <cstring>
#include <fstream>
#include <string>

namespace {

thread_local bool embedding_is_only_looked_up = false;
thread_local size_t locked_before_loading = SIZE_MAX;

// The one table that a model may also multiply by. The loader then holds it once, if both uses
// choose the same buffer type.
bool is_embedding(const ggml_tensor *tensor) {
    return std::strcmp(tensor->name, "token_embd.weight") == 0;
}

size_t locked_kilobytes() {
    std::ifstream status("/proc/self/status");
    size_t kilobytes = 0;
    for (std::string word; status >> word;)
        if (word == "VmLck:" && status >> kilobytes) break;
    return kilobytes;
}

} // namespace

bool answer_loader(const ggml_tensor *op) {
    const ggml_tensor *weight = op->src[0];
    if (weight->view_src || !ggml_is_contiguous(weight) || !is_packable(*weight)) return false;
    const bool looked_up = is_embedding(weight) && is_lookup_we_run(op);
    if (!looked_up && !is_product_we_run(op)) return false;
    if (is_embedding(weight)) embedding_is_only_looked_up = looked_up;
    locked_before_loading = locked_kilobytes();
    return true;
}

bool is_only_looked_up(const ggml_tensor *tensor) {
    return embedding_is_only_looked_up && is_embedding(tensor);
}

// The host locks only buffers that it can read itself, and does so before it fills ours.
bool host_locks_memory() {
    return locked_kilobytes() > locked_before_loading;
}
