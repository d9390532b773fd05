#include "graph/first_use.h"

#include "ops/table.h"
#include "os/libraries.h"
#include "weights/buffer.h"
#include "weights/residents.h"
#include "weights/watch.h"

/* With a GPU, Ollama sends large batches there, and needs the CPU's weights as they are. */
static bool ollama_has_only_the_cpu(void) {
    static atomic_int verdict; /* it has loaded its backends by the first graph */
    if (!verdict) verdict = has_backend_beside_cpu() ? -1 : 1;
    return verdict > 0;
}

/* A worker is not told what a buffer is for. */
static bool may_watch(ggml_backend_buffer *buffer) {
    if (strcmp(ggml.backend_buft_name(type_of_buffer(buffer)), "CPU") != 0) return false;
    const int usage = ggml.backend_buffer_get_usage(buffer);
    if (host.kind == RPC_WORKER) return usage != USAGE_COMPUTE;
    return usage == USAGE_WEIGHTS && ollama_has_only_the_cpu();
}

/* The scheduler's copies, which have a # in their names, are written anew for each graph. */
static bool may_be_weight(const ggml_tensor *owner) {
    return owner->op == host.op.none && element_count(owner) > 0 && !strchr(owner->name, '#');
}

/* The first operation that reads a tensor's bytes decides. If it is one that the host runs, such as
 * the write to a quantized cache, that may still lie ahead in the graph, so the bytes must stay. */
static void settle(const ggml_tensor *use, const ggml_tensor *op) {
    const ggml_tensor *owner = owner_of(use);
    if (!is_packable(owner) || overlaps_resident(owner) || !can_pack_whole(owner)) return;
    const bool is_matrix = use == op->src[0] && use == owner && use != op->src[1];
    if (is_matrix && is_product_we_run(op))
        pack_resident(owner);
    else if (!does_nothing(op) && !(is_matrix && is_lookup_we_run(op)))
        leave_resident(owner);
}

static void see(const ggml_tensor *use, const ggml_tensor *op) {
    const ggml_tensor *owner = owner_of(use);
    if (!owner->buffer || !owner->data || !may_be_weight(owner)) return;
    if (!is_watched(owner->buffer)) {
        const bool is_matrix = is_product(op) && use == op->src[0] && use == owner;
        if (!(is_matrix || is_packable(owner)) || !may_watch(owner->buffer)) return;
        watch(owner->buffer);
    }
    settle(use, op);
}

/* Of two graphs that share a new weight, one packs it and the other waits. */
void pack_at_first_use(const ggml_cgraph *graph) {
    static Mutex mutex = UNLOCKED;
    if (host.kind == OTHER_HOST) return;
    lock(&mutex);
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *op = graph->nodes[i];
        see(op, op);
        for (size_t j = 0; j < GGML_MAX_SRC; j++)
            if (op->src[j]) see(op->src[j], op);
    }
    unlock(&mutex);
}
