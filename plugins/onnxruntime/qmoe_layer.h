/* A packed QMoE node, and its run on the runtime's threads. */
#ifndef LOWGEMM_ORT_QMOE_LAYER_H
#define LOWGEMM_ORT_QMOE_LAYER_H

#include "qmoe_stack.h"

#include <stdatomic.h>

typedef struct {
    char *name; /* for messages */
    QmoeSpec spec;
    lowgemm_compute compute;
    size_t threads;
    OrtAllocator *allocator; /* for scratch */
    _Atomic(Stack *) stacks[PROJECTIONS];
} QmoeLayer;

/* Every stack that the node has must be packed. Runs may overlap. */
OrtStatus *run_qmoe_layer(const QmoeLayer *layer, OrtKernelContext *context);

#endif
