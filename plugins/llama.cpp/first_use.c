#include "first_use.h"

#include <errno.h>
#include <string.h>

#include "cache.h"
#include "cache_file.h"
#include "launch.h"
#include "libraries.h"
#include "operations.h"
#include "residents.h"
#include "summary.h"
#include "watch.h"

static enum { OTHER_HOST, RPC_WORKER, OLLAMA } kind;

void first_use_begin(void) {
    if (!strcmp(program_invocation_short_name, "ollama"))
        kind = OLLAMA;
    else if (strstr(program_invocation_short_name, RPC_SERVER_NAME) ||
             program_holds("/proc/self/exe", "ggml_backend_rpc_start_server"))
        kind = RPC_WORKER;
}

/* With a GPU, Ollama sends large batches there, and needs the CPU's weights as they are. */
static bool ollama_has_only_the_cpu(void) {
    static atomic_int verdict; /* it has loaded its backends by the first graph */
    if (!verdict) verdict = has_backend_beside_cpu() ? -1 : 1;
    return verdict > 0;
}

/* A worker is not told what a buffer is for. */
static bool may_watch(Buffer *buffer) {
    if (strcmp(ggml.backend_buft_name(type_of_buffer(buffer)), "CPU") != 0) return false;
    const int usage = ggml.backend_buffer_get_usage(buffer);
    if (kind == RPC_WORKER) return usage != USAGE_COMPUTE;
    return usage == USAGE_WEIGHTS && ollama_has_only_the_cpu();
}

/* The scheduler's copies, which have a # in their names, are written anew for each graph. */
static bool may_be_weight(const Tensor *owner) {
    return owner->op == host.op.none && element_count(owner) > 0 && !strchr(owner->name, '#');
}

static const Remark *remark_on_cache(void) {
    static const Remark ignored = {CACHE_VARIABLE " has no effect here, since the host holds the "
                                                  "weights in memory before we see them",
                                   false};
    return cache_folder() ? &ignored : NULL;
}

/* The first operation that reads a tensor's bytes decides. If it is one that the host runs, such as
 * the write to a quantized cache, that may still lie ahead in the graph, so the bytes must stay. */
static void settle(const Tensor *use, const Tensor *op) {
    const Tensor *owner = owner_of(use);
    if (!may_be_weight(owner) || overlaps_resident(owner) || !can_pack_whole(owner)) return;
    const bool is_matrix = use == op->src[0] && use == owner && use != op->src[1];
    if (is_matrix && is_product_we_run(op)) {
        summary_found_weight();
        pack_resident(owner, remark_on_cache());
    } else if (!reads_nothing(op) && !(is_matrix && is_lookup_we_run(op))) {
        leave_resident(owner);
    }
}

static void see(const Tensor *use, const Tensor *op) {
    Tensor *owner = (Tensor *)owner_of(use);
    if (!owner->buffer || !owner->data) return;
    if (!is_watched(owner->buffer)) {
        const bool is_matrix = is_product(op) && use == op->src[0] && use == owner;
        if (!may_be_weight(owner) || !(is_matrix || is_packable(owner)) ||
            !may_watch(owner->buffer))
            return;
        watch(owner->buffer);
        if (is_matrix) summary_found_weight();
    }
    settle(use, op);
    Weight *weight = resident_for(owner, reads_nothing(op) ? NULL : op, use == op);
    if (owner->extra != weight) owner->extra = weight; /* another graph may be reading it */
}

/* Of two graphs that share a new weight, one packs it and the other waits. */
void first_use_planned(const Tensor *op) {
    static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; /* packing is a graph */
    if (kind == OTHER_HOST) return;
    pthread_mutex_lock(&mutex);
    see(op, op);
    for (size_t i = 0; i < SOURCES; i++)
        if (op->src[i]) see(op->src[i], op);
    pthread_mutex_unlock(&mutex);
}
