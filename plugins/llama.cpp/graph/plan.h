/* A graph as a list of steps. Making one packs weights, and runs no node. */
#ifndef LOWGEMM_LLAMA_PLAN_H
#define LOWGEMM_LLAMA_PLAN_H

#include "graph/snapshot.h"
#include "ops/step.h"

typedef struct {
    Step *steps;
    size_t count;
    const Operation **takers; /* for each of the graph's nodes */
    size_t threads, scratch_bytes, spare_bytes;

    ggml_tensor **nodes; /* the steps' lists, one after another */
    Member *members;
    Borrowed *borrowed;
    Snapshot snapshot;
    size_t epoch;
} Plan;

/* With `keeps_nodes_apart`, each of the host's nodes is a step, and so can be timed. */
Plan make_plan(const ggml_cgraph *graph, size_t threads, bool keeps_nodes_apart);
void free_plan(const Plan *plan);

/* Whether it would be made the same now. */
bool still_holds(const Plan *plan, const ggml_cgraph *graph, size_t threads);

#endif
