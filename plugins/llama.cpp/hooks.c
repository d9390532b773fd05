#include "hooks.h"

#include "buffer.h"
#include "first_use.h"
#include "loader.h"
#include "operations.h"
#include "summary.h"

/* The loader asks with a weight that has no data yet, to choose its buffer. A model that is only
 * being measured has none either, but its buffers are marked as weights by then. */
static bool is_on_trial(const Tensor *tensor) {
    return is_in_our_buffer(tensor) && !tensor->data &&
           ggml.backend_buffer_get_usage(tensor->buffer) != USAGE_WEIGHTS;
}

static bool uses_our_buffer(const Tensor *op) {
    for (size_t i = 0; i < SOURCES; i++)
        if (op->src[i] && is_in_our_buffer(owner_of(op->src[i]))) return true;
    return is_in_our_buffer(owner_of(op));
}

/* llama.cpp's --fit adds up the buffers of the host's own memory, and would take our weights for
 * free. It builds the measured model's graph first, which is where we see it. */
static void show_if_measured(const Tensor *op) {
    for (size_t i = 0; i < SOURCES; i++)
        if (is_in_our_buffer(op->src[i]) && !ggml.backend_buffer_get_size(op->src[i]->buffer))
            count_as_hosts(op->src[i]->buffer);
}

/* NULL unless we run the operation. */
static const Matrices *matrices_for(const Tensor *op) {
    Weight *weight = weight_of(op->src[0]);
    if (!weight) return NULL;
    if (is_product_we_run(op)) return weight_matrices(weight, op->src[0]);
    return is_lookup_we_run(op) && weight_is_packed(weight) ? &weight->packed : NULL;
}

/* NULL if we run it. */
static const char *reason_to_leave(const Tensor *attention) {
    for (size_t i = 0; i < SOURCES; i++)
        if (weight_of(attention->src[i])) return "it reads a weight";
    return reason_to_leave_attention(attention);
}

static void lend(const Tensor *use, const Tensor *op) {
    Weight *weight = weight_of(use);
    if (weight) weight_lend(weight, (Tensor *)use, op);
}

/* One thread asks this of every node before a graph runs, which is the time to lend. */
static bool work_size(const Kernel *self, int threads, const Tensor *op, size_t *bytes) {
    (void)self;
    first_use_planned(op);
    settle_weights_of(op);
    if (reads_nothing(op)) {
        summary_planned(op, weight_of(op->src[0]) != NULL);
        return false;
    }
    lend(op, op);
    const Matrices *matrices = matrices_for(op);
    for (size_t i = matrices ? 1 : 0; i < SOURCES; i++) lend(op->src[i], op);
    if (op->op == host.op.flash_attn_ext) {
        const char *reason = reason_to_leave(op);
        summary_planned_attention(reason);
        if (!reason) *bytes = attention_work_bytes(op, threads);
        return !reason;
    }
    summary_planned(op, matrices != NULL);
    if (matrices) *bytes = is_product(op) ? product_work_bytes(op, matrices, threads) : 0;
    return matrices != NULL;
}

static bool compute_forward(const Kernel *self, const Worker *worker, Tensor *op) {
    (void)self;
    if (worker->thread == 0) summary_computing();
    if (reads_nothing(op)) return false;
    if (op->op == host.op.flash_attn_ext) {
        if (reason_to_leave(op)) return false;
        compute_attention(worker, op);
        return true;
    }
    if (is_weighting(op)) {
        compute_weighting(worker, op);
        return true;
    }
    const Matrices *matrices = matrices_for(op);
    if (!matrices) return false;
    if (worker->thread == 0) weight_refresh(weight_of(op->src[0]));
    (is_product(op) ? compute_product : compute_lookup)(worker, op, matrices);
    return true;
}

static const Kernel *get_tensor_traits(const Extension *self, const Tensor *op) {
    (void)self, (void)op;
    static const KernelMethods methods = {{0}, work_size, compute_forward};
    static const Kernel kernel = {&methods};
    return &kernel;
}

/* Older hosts ask every extra buffer type about every operation, and believe the first yes. */
static bool supports_op(const Extension *self, Device *device, const Tensor *op) {
    (void)self, (void)device;
    for (size_t i = 0; i < SOURCES; i++)
        if (is_on_trial(op->src[i])) return op->src[i] == op->src[0] && answer_loader(op);
    const bool is_ours = uses_our_buffer(op);
    show_if_measured(op);
    return is_ours;
}

static const ExtensionMethods extension_methods = {{0}, supports_op, get_tensor_traits};
const Extension our_extension = {&extension_methods};
