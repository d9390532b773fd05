/* A packed QMoE node, and its run on the runtime's threads. */
#ifndef LOWGEMM_ORT_QMOE_LAYER_H
#define LOWGEMM_ORT_QMOE_LAYER_H

#include "host/kernel_info.h"
#include "qmoe/node.h"

/* One projection of every expert. */
typedef struct {
    Constants constants;
    const struct QmoeLayer *layer;
    const Geometry *geometry;
} Stack;

typedef struct QmoeLayer {
    char name[NAME_BYTES];
    QmoeSpec spec;
    lowgemm_compute compute;
    size_t threads;
    size_t stack_count; /* 2 without fc3 */
    Stack stacks[PROJECTIONS];
} QmoeLayer;

/* Every stack that the node has must be packed. Runs may overlap. */
OrtStatus *run_qmoe_layer(const QmoeLayer *layer, OrtKernelContext *context);

#endif
