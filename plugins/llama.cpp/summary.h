/* The one line that tells what we took of a model. It counts the nodes of the model's first pass,
 * which may be one graph or many, and is said when the last of those starts to run. */
#ifndef LOWGEMM_LLAMA_SUMMARY_H
#define LOWGEMM_LLAMA_SUMMARY_H

#include "weight.h"

/* The loader offers a matrix, so a model is on its way. */
void summary_offered(const Tensor *matrix);

/* It is offered in vain, for this reason. */
void summary_declined(const Remark *remark);

/* In a host that offers nothing, a graph has shown a new matrix. */
void summary_found_weight(void);

/* A weight has been made, or is about to be freed. */
void summary_await(Weight *weight);
void summary_forget(Weight *weight);

/* For each node that the host plans. The reason for leaving attention is NULL if we run it. */
void summary_planned(const Tensor *op, bool taken);
void summary_planned_attention(const char *reason);

void summary_computing(void);

/* Nothing is said before this call. It returns the products and attention nodes taken until then.
 */
size_t summary_begin(void);

#endif
