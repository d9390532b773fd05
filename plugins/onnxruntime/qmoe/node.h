/* What a QMoE node declares, and whether lowgemm can run that. */
#ifndef LOWGEMM_ORT_QMOE_NODE_H
#define LOWGEMM_ORT_QMOE_NODE_H

#include "host/constants.h"
#include "host/graph.h"

#define QMOE_TYPE "QMoE"

typedef enum { FC1, FC2, FC3, PROJECTIONS } Projection;

enum {
#define INPUT(name) QMOE_##name,
#define ATTRIBUTE(...)
#include "qmoe/schema.def"
    QMOE_INPUTS
};

typedef enum {
#define INPUT(name)
#define ATTRIBUTE(name, ...) QMOE_##name,
#include "qmoe/schema.def"
    QMOE_ATTRIBUTES
} QmoeAttributeId;

/* The input that holds each part of each projection. */
extern const size_t qmoe_input_of[PROJECTIONS][PARTS];
extern const char *const qmoe_input_names[QMOE_INPUTS];

/* One projection of one expert. */
typedef struct {
    size_t n, k, bits; /* n is 0 where the node lacks it */
    size_t block_size; /* 0 for one scale a channel */
} Geometry;

typedef struct {
    Attribute attributes[QMOE_ATTRIBUTES];
    Form inputs[QMOE_INPUTS];

    /* From interpret_qmoe. */
    Verdict verdict;
    Geometry geometry[PROJECTIONS];
    lowgemm_experts experts; /* all but the stacks and the routing */
} QmoeSpec;

extern const QmoeSpec default_qmoe_spec;

OrtStatus *read_qmoe_node(const OrtNode *source, QmoeSpec *spec);

/* Call once the attributes and inputs are in. False if it sets a refusal. */
bool interpret_qmoe(QmoeSpec *spec);

/* Whether the runtime's CPU kernel runs this form. We then keep to that kernel's router, which
 * normalizes whatever the node says. Other forms mean what the float MoE does. */
bool runtime_has_kernel(const QmoeSpec *spec);

OrtStatus *ORT_API_CALL create_qmoe_kernel(void *settings, const OrtKernelInfo *info,
                                           OrtKernelImpl **created);

#endif
