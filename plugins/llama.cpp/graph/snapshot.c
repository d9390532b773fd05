#include "graph/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "os/messages.h"
#include "os/pointer_set.h"

typedef struct Seen {
    const ggml_tensor *tensor;
    char bytes[offsetof(ggml_tensor, name)];
} Seen;

typedef struct {
    const ggml_tensor **tensors;
    size_t count;
    PointerSet known;
} Found;

static void find(Found *found, const ggml_tensor *tensor) {
    if (tensor && add_pointer(&found->known, tensor)) found->tensors[found->count++] = tensor;
}

/* A source that is no node matters by its own bytes and its owner's, but not by its sources. */
Snapshot take_snapshot(const ggml_cgraph *graph) {
    const size_t nodes = graph->n_nodes;
    const size_t most_tensors = nodes * 2 * (1 + GGML_MAX_SRC);
    Found found = {.tensors = (const ggml_tensor **)allocate_unset(most_tensors, sizeof(void *))};
    for (; found.count < nodes; found.count++)
        add_pointer(&found.known, found.tensors[found.count] = graph->nodes[found.count]);
    for (size_t i = 0; i < nodes; i++)
        for (size_t j = 0; j < GGML_MAX_SRC; j++) find(&found, graph->nodes[i]->src[j]);
    for (size_t i = 0, end = found.count; i < end; i++) find(&found, found.tensors[i]->view_src);

    const Snapshot snapshot = {allocate(found.count, sizeof(Seen)), nodes, found.count};
    for (size_t i = 0; i < found.count; i++) {
        snapshot.tensors[i].tensor = found.tensors[i];
        memcpy(snapshot.tensors[i].bytes, found.tensors[i], sizeof snapshot.tensors[i].bytes);
    }
    empty_set(&found.known);
    free((void *)found.tensors);
    return snapshot;
}

/* In this order, a tensor is only read once another that is alive has pointed to it. */
bool is_as_in_snapshot(const ggml_cgraph *graph, const Snapshot *snapshot) {
    if ((size_t)graph->n_nodes != snapshot->nodes) return false;
    for (size_t i = 0; i < snapshot->count; i++) {
        const Seen *seen = &snapshot->tensors[i];
        if ((i < snapshot->nodes && graph->nodes[i] != seen->tensor) ||
            memcmp(seen->bytes, (const char *)seen->tensor, sizeof seen->bytes) != 0)
            return false;
    }
    return true;
}

void free_snapshot(const Snapshot *snapshot) {
    free(snapshot->tensors);
}
