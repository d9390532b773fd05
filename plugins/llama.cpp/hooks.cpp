// What the CPU backend asks about each operation. We run attention, and products and look-ups on
// packed weights. For any other use of a tensor of ours, the host's kernel is lent the source's
// bytes.
#include "weight.hpp"

// The host defines these too, but hides them when its CPU backend is itself loaded at run time.
ggml::cpu::tensor_traits::~tensor_traits() = default;
ggml::cpu::extra_buffer_type::~extra_buffer_type() = default;

namespace {

// The host plans empty operations too, such as the head's in a batch that wants no logits.
bool reads_nothing(const ggml_tensor *op) {
    return ggml_is_empty(op) || op->op == GGML_OP_NONE || op->op == GGML_OP_VIEW ||
           op->op == GGML_OP_RESHAPE || op->op == GGML_OP_PERMUTE || op->op == GGML_OP_TRANSPOSE;
}

// The loader asks with a weight that has no data yet, to choose its buffer. A model that is only
// being measured has none either, but its buffers are marked as weights by then.
bool is_on_trial(const ggml_tensor *tensor) {
    return tensor && tensor->buffer && tensor->buffer->buft == buffer_type() && !tensor->data &&
           ggml_backend_buffer_get_usage(tensor->buffer) != GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

// Null unless we run the operation.
const Matrices *matrices_for(const ggml_tensor *op) {
    Weight *weight = Weight::of(op->src[0]);
    if (!weight) return nullptr;
    if (is_product_we_run(op)) return weight->matrices_of(*op->src[0]);
    return is_lookup_we_run(op) ? weight->matrices() : nullptr;
}

void lend(const ggml_tensor *use, const ggml_tensor *op) {
    if (Weight *weight = Weight::of(use)) weight->lend(*const_cast<ggml_tensor *>(use), *op);
}

class Hooks final : public ggml::cpu::extra_buffer_type, public ggml::cpu::tensor_traits {
  public:
    bool supports_op(ggml_backend_dev_t, const ggml_tensor *op) override {
        for (const ggml_tensor *source : op->src)
            if (is_on_trial(source)) return source == op->src[0] && answer_loader(op);
        return true;
    }

    tensor_traits *get_tensor_traits(const ggml_tensor *op) override {
        if (reads_nothing(op)) return nullptr;
        for (const ggml_tensor *source : op->src)
            if (Weight::of(source)) return this;
        return Weight::of(op) ? this : attention_for(op);
    }

    // One thread asks this of every node before a graph runs, which is the time to lend.
    bool work_size(int threads, const ggml_tensor *op, size_t &size) override {
        lend(op, op);
        const Matrices *matrices = matrices_for(op);
        for (size_t i = matrices ? 1 : 0; i < GGML_MAX_SRC; i++) lend(op->src[i], op);
        if (!matrices) return false;
        size = op->op == GGML_OP_GET_ROWS ? 0 : product_work_bytes(op, *matrices, threads);
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        const Matrices *matrices = matrices_for(op);
        if (!matrices) return false;
        if (params->ith == 0) Weight::of(op->src[0])->refresh();
        (op->op == GGML_OP_GET_ROWS ? compute_lookup : compute_product)(*params, op, *matrices);
        return true;
    }
};

} // namespace

ggml::cpu::extra_buffer_type *new_hooks() {
    return new Hooks;
}
