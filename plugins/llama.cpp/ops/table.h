/* The operations that we run. To add one, write its file and give it a row in table.c. */
#ifndef LOWGEMM_LLAMA_TABLE_H
#define LOWGEMM_LLAMA_TABLE_H

#include "ops/step.h"

extern const Operation PARKED_RESULT, GATED_PRODUCTS, FLOAT_PRODUCT, DENSE_PRODUCTS, ROUTED_PRODUCT,
    LOOKUP, ATTENTION, DEFERRED_ROWS, RECURRENCE, JOINED_CONVOLUTION, CONVOLUTION, ACTIVATION,
    WEIGHTING, NARROWING, SMALL_NODES;

/* The first row that takes the node at the cursor, and has filled the step in. Or NULL. */
const Operation *match_table(Cursor *cursor, Step *step);

/* Each of these judges all but whether the weight is ours. */
bool is_product_we_run(const ggml_tensor *op);
bool is_lookup_we_run(const ggml_tensor *op);

/* Sets the activation's fields, if it is a GLU that we run. */
bool read_glu(const ggml_tensor *op, lowgemm_experts *experts);
bool is_silu(const ggml_tensor *op);

/* NULL if we run it. */
const char *reason_to_leave_attention(const ggml_tensor *op);

#endif
