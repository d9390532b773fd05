/* A plan as nodes for the host to run, with its threads and its barrier after each.
 *
 * Each stage is a custom node. The last thread to leave a step's last stage goes on alone: through
 * the steps that are for one thread, to the start of the next that is for all. So those need no
 * barrier of their own, and no thread ever waits inside a node. */
#ifndef LOWGEMM_LLAMA_SCHEDULE_H
#define LOWGEMM_LLAMA_SCHEDULE_H

#include "graph/plan.h"

typedef struct {
    Plan plan;
    ggml_tensor **nodes;
    size_t count;
    struct Turn *turns; /* our own among those */
    bool is_timed;

    /* Set before each run. */
    Work work;
    int64_t clock;
} Schedule;

Schedule *new_schedule(const ggml_cgraph *graph, size_t threads, bool is_timed);

/* Accepts NULL. */
void free_schedule(Schedule *schedule);

#endif
