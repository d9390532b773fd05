/* Products by float matrices. */
#ifndef LOWGEMM_LLAMA_FLOATS_H
#define LOWGEMM_LLAMA_FLOATS_H

#include "ops/table.h"

/* It also judges a node that has no memory yet. */
bool is_float_product(const ggml_tensor *op);

/* Not worth a barrier. */
bool is_tiny_product(const ggml_tensor *op);

/* A float product's experts, or its one matrix if no node computes that; otherwise NULL. They last
 * until the cursor's list is given back. */
const Matrices *borrow_matrices(Cursor *cursor, const ggml_tensor *op);
void give_back(Borrowed *list);

#endif
