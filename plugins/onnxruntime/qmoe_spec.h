/* What a QMoE node declares, and whether lowgemm can run that. */
#ifndef LOWGEMM_ORT_QMOE_SPEC_H
#define LOWGEMM_ORT_QMOE_SPEC_H

#include "host.h"

typedef enum { FC1, FC2, FC3, PROJECTIONS } Projection;
typedef enum { CODES, SCALES, BIASES, ZERO_POINTS, PARTS } Part;

enum { QMOE_X = 0, QMOE_LOGITS = 1, QMOE_ROUTER_WEIGHTS = 14, QMOE_INPUTS = 15 };

/* The input that holds each part of each projection. */
extern const size_t qmoe_input_of[PROJECTIONS][PARTS];
extern const char *const qmoe_input_names[QMOE_INPUTS];

typedef enum {
    QMOE_K,
    QMOE_NORMALIZE,
    QMOE_SPARSE_MIXER,
    QMOE_ACTIVATION,
    QMOE_FUSION,
    QMOE_ALPHA,
    QMOE_BETA,
    QMOE_LIMIT,
    QMOE_LIMIT_AFTER,
    QMOE_QUANT_TYPE,
    QMOE_PREPACKED,
    QMOE_BLOCK_SIZE,
    QMOE_LEVEL,
    QMOE_BITS,
    QMOE_FC1_BITS,
    QMOE_FC2_BITS,
    QMOE_FC3_BITS,
    QMOE_ATTRIBUTES
} QmoeAttributeId;

typedef struct {
    const char *name;
    OrtOpAttrType type;
    bool present; /* the runtime fills in the defaults of its own schema */
    int64_t integer;
    float real;
    char text[32];
} QmoeAttribute;

typedef struct {
    bool present;
    ONNXTensorElementDataType element;
    size_t rank;
    int64_t dims[3]; /* unset for a higher rank */
} Declared;

/* One projection of one expert. */
typedef struct {
    size_t n, k, bits; /* n is 0 where the node lacks it */
    size_t block_size; /* 0 for one scale a channel */
} Geometry;

typedef struct {
    QmoeAttribute attributes[QMOE_ATTRIBUTES];
    Declared inputs[QMOE_INPUTS];

    /* From interpret_qmoe. */
    char refusal[160]; /* why lowgemm cannot run it; empty if it can */
    Geometry geometry[PROJECTIONS];
    lowgemm_experts experts; /* all but the stacks and the routing */
} QmoeSpec;

#define REFUSE_QMOE(spec, ...) snprintf((spec)->refusal, sizeof(spec)->refusal, __VA_ARGS__)

/* Gives every attribute its name, type and default, and declares no input. */
void start_qmoe_spec(QmoeSpec *spec);

OrtStatus *declare_qmoe_input(QmoeSpec *spec, size_t index, const OrtTypeInfo *type);

/* False for the inputs that come with each run. */
bool is_qmoe_weight(size_t index);

/* Call once the attributes and inputs are in. False if it sets a refusal. */
bool interpret_qmoe(QmoeSpec *spec);

/* Whether the runtime's CPU kernel runs this form. We then keep to that kernel's router, which
 * normalizes whatever the node says. Other forms mean what the float MoE does. */
bool runtime_has_kernel(const QmoeSpec *spec);

#endif
