/* GATED_DELTA_NET and Mamba-2's SSM_SCAN, as lowgemm sees them. Each one's result holds the
 * outputs, and then snapshots of the state, the latest first. */
#ifndef LOWGEMM_LLAMA_RECURRENCE_H
#define LOWGEMM_LLAMA_RECURRENCE_H

#include "host/tensors.h"

enum { DELTA_Q, DELTA_K, DELTA_V, DELTA_G, DELTA_BETA, DELTA_STATE, DELTA_SOURCES };
enum { SCAN_STATES, SCAN_X, SCAN_DT, SCAN_A, SCAN_B, SCAN_C, SCAN_CELLS, SCAN_SOURCES };

/* Whether it is one of those, in a form that we have and that this host computes as we do. */
bool is_recurrence_we_run(const ggml_tensor *op);

/* With the states where the node has them. */
lowgemm_recurrence describe_recurrence(const ggml_tensor *op);

static inline size_t floats_a_state(const lowgemm_recurrence *r) {
    return r->v.shape[1] * r->v.shape[3] * r->k.shape[3];
}

static inline size_t floats_of_outputs(const lowgemm_recurrence *r) {
    return r->v.shape[0] * r->v.shape[1] * r->v.shape[2] * r->v.shape[3];
}

#endif
