/* One projection of every expert, packed. */
#ifndef LOWGEMM_ORT_QMOE_STACK_H
#define LOWGEMM_ORT_QMOE_STACK_H

#include "allocation.h"
#include "qmoe_spec.h"

typedef struct {
    lowgemm_weights *weights;
    float *bias; /* NULL where absent */
    Allocation memory;
} Stack;

/* The tensors have the shapes that interpret_qmoe accepted, and nothing of them is kept. Starts up
 * to `threads` - 1 threads for a while, since the runtime lends none as it loads. */
OrtStatus *pack_stack(const Geometry *geometry, size_t experts, const Tensor tensors[PARTS],
                      size_t threads, Stack **packed);

/* Accepts NULL. */
void release_stack(Stack *stack);

#endif
