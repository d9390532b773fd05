/* The one line that tells what we took of a model. It counts the plans of a backend's first pass,
 * which may be one graph or many, and is said before the last of those runs. */
#ifndef LOWGEMM_LLAMA_STATUS_H
#define LOWGEMM_LLAMA_STATUS_H

#include "ops/step.h"

typedef struct Pass Pass;

Pass *new_pass(void);
void free_pass(Pass *pass);

/* For each graph that is about to run, with its plan's row for each node. */
void count_graph(Pass *pass, const ggml_cgraph *graph, const Operation *const *takers,
                 bool is_plan_new);

#endif
