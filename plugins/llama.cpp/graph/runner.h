/* Runs the graphs of one of the host's backends, and keeps their plans. */
#ifndef LOWGEMM_LLAMA_RUNNER_H
#define LOWGEMM_LLAMA_RUNNER_H

#include "host/layouts.h"

typedef struct Runner Runner;

/* Forks add an argument, which travels in a register whether or not it is there. */
typedef int (*GraphCompute)(ggml_backend *, ggml_cgraph *, intptr_t);

/* One that is quiet has no part in the status line or the profile. */
Runner *new_runner(ggml_backend *backend, GraphCompute compute_as_host, bool is_quiet);
void free_runner(Runner *runner);

/* Returns a ggml_status. */
int run_graph(Runner *runner, ggml_cgraph *graph, intptr_t forks_argument);

/* For the graph that has just run. */
bool has_taken(const Runner *runner, const ggml_cgraph *graph, int node);

#endif
