/* What the rows for products share. In MUL_MAT and MUL_MAT_ID alike, each output row is one input
 * row times one of the tensor's matrices, so to lowgemm both can be routed experts. */
#ifndef LOWGEMM_LLAMA_ROUTED_H
#define LOWGEMM_LLAMA_ROUTED_H

#include "ops/table.h"

enum { FEW_ROWS = 8 }; /* as in lowgemm.h */

/* NULL unless the node is a product that we run, by a weight that is packed or can be borrowed. */
const Matrices *matrices_for(Cursor *cursor, const ggml_tensor *op);

/* Whether they have one input in one mode. */
bool share_input(const ggml_tensor *product, const ggml_tensor *other);

/* Its type and mode, and all of its rows, but not where they are. */
lowgemm_input describe_input(const ggml_tensor *product);

/* With these matrices as `up`. */
lowgemm_experts describe_experts(const ggml_tensor *product, const Matrices *matrices);

/* For a step whose first node is the product that routes, and whose last one gets the result. */
void size_routed(Step *step, const lowgemm_experts *experts, size_t threads);
size_t start_routed(const Step *step, const Work *work, lowgemm_experts experts);
void run_routed(const Step *step, const Work *work, size_t stage, size_t thread);

#endif
