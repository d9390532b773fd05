/* A small product, a product of experts and an attention node, to run on both sides. */
#ifndef LOWGEMM_LLAMA_PROOF_H
#define LOWGEMM_LLAMA_PROOF_H

#include "layouts.h"

enum { PROOF_NODES = 3, PROOF_VALUES = 4096 };

typedef struct {
    float values[PROOF_NODES][PROOF_VALUES];
} Results;

/* With the weights in this buffer type. It uses one thread: a pool would break a later fork(). */
bool run_proof(BufferType *weights, Results *results);

/* The operation whose results differ by more than rounding, or NULL. */
const char *first_difference(const Results *ours, const Results *hosts);

#endif
