/* The operations that we run, on the host's threads and in its work buffer.
 *
 * One thread asks for the work bytes before a graph runs. Then every thread of the host's pool
 * calls the compute function at once. Until their first barrier, only thread 0 reads the matrices.
 */
#ifndef LOWGEMM_LLAMA_OPERATIONS_H
#define LOWGEMM_LLAMA_OPERATIONS_H

#include "packed.h"

/* ---- product.c: MUL_MAT and MUL_MAT_ID. lookup.c: GET_ROWS ---- */

/* These judge all but whether the weight is ours. */
bool is_product_we_run(const Tensor *op);
bool is_lookup_we_run(const Tensor *op);

size_t product_work_bytes(const Tensor *op, const Matrices *matrices, int threads);
void compute_product(const Worker *worker, const Tensor *op, const Matrices *matrices);

/* The matrices are those of the whole tensor, even if it reads a view. */
void compute_lookup(const Worker *worker, const Tensor *op, const Matrices *matrices);

/* ---- weighting.c: MUL by a number for each row ---- */

bool is_weighting(const Tensor *op);
void compute_weighting(const Worker *worker, const Tensor *op);

/* ---- attention.c: FLASH_ATTN_EXT, whose tensors stay in the host's buffers ---- */

/* NULL if we run it. */
const char *reason_to_leave_attention(const Tensor *op);

size_t attention_work_bytes(const Tensor *op, int threads);
void compute_attention(const Worker *worker, const Tensor *op);

#endif
