/* What a row must check before it hides a node's result, or runs a node early. */
#ifndef LOWGEMM_LLAMA_JOINING_H
#define LOWGEMM_LLAMA_JOINING_H

#include "ops/step.h"

/* Whether the host knows that only the step's members read its hidden results. */
bool are_hidden_results_unread(const ggml_cgraph *graph, const Step *step);

/* Where to stop looking ahead for a step that hides results. A graph may be a callback's piece, and
 * a callback may read the sources of its last node. */
static inline int horizon(const Cursor *cursor, int distance) {
    return (int)least(cursor->graph->n_nodes - 1, cursor->at + distance);
}

/* Whether a source of the node is that tensor, or a view of it. */
bool reads(const ggml_tensor *op, const ggml_tensor *owner);

/* A program's own kernel may touch any memory. */
bool may_write(const ggml_tensor *op, const ggml_tensor *tensor);
bool may_touch(const ggml_tensor *op, const ggml_tensor *tensor);

/* Whether a node from the cursor up to `end` may do that to the tensor, which is optional. */
bool any_on_the_way(const Cursor *cursor, int end, const ggml_tensor *tensor,
                    bool (*may)(const ggml_tensor *, const ggml_tensor *));

/* Whether it is an ADD of one row of so many floats. */
bool adds_bias(const ggml_tensor *op, int64_t columns);

/* Takes the node after a product too, if it adds a bias in place. That hides nothing. */
void take_bias(const Cursor *cursor, Step *step, int index);

/* In a step of products and such nodes. NULL if that product has none. */
const float *bias_after(const Step *step, size_t member);

enum { MOST_PARKED_ELEMENTS = 4 * SMALL_ELEMENTS };

/* So many bytes of the spare memory, until the node `last` has run. */
Parking park(Cursor *cursor, size_t bytes, int last);

static inline char *parked_bytes(const Parking *parking, const Work *work) {
    return parking->lodging ? parking->lodging->data : work->spare + parking->offset;
}

#endif
