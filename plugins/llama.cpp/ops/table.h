/* The operations that we run. To add one, write its file and give it a row in table.c. */
#ifndef LOWGEMM_LLAMA_TABLE_H
#define LOWGEMM_LLAMA_TABLE_H

#include "ops/step.h"

extern const Operation PARKED_PRODUCT, GATED_PRODUCTS, DENSE_PRODUCTS, ROUTED_PRODUCT, LOOKUP,
    ATTENTION, GLU, WEIGHTING, SMALL_NODES;

/* The first row that takes the node at the cursor, and has filled the step in. Or NULL. */
const Operation *match_table(Cursor *cursor, Step *step);

/* Each of these judges all but whether the weight is ours. */
bool is_product_we_run(const ggml_tensor *op);
bool is_lookup_we_run(const ggml_tensor *op);

/* NULL if we run it. */
const char *reason_to_leave_attention(const ggml_tensor *op);

/* Whether the host knows that nothing after the last of these nodes reads another of them. */
bool is_only_last_read(const ggml_cgraph *graph, int first, int last);

#endif
