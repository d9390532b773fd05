/* All that a plan has read of a graph. Hosts change nodes in place, and build other graphs at the
 * same addresses. */
#ifndef LOWGEMM_LLAMA_SNAPSHOT_H
#define LOWGEMM_LLAMA_SNAPSHOT_H

#include "host/layouts.h"

typedef struct {
    struct Seen *tensors; /* the nodes, and then what they lead to */
    size_t nodes, count;
} Snapshot;

Snapshot take_snapshot(const ggml_cgraph *graph);
bool is_as_in_snapshot(const ggml_cgraph *graph, const Snapshot *snapshot);
void free_snapshot(const Snapshot *snapshot);

#endif
