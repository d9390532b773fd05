#include "qdq/node.h"

#include <stdlib.h>
#include <string.h>

const QdqNode default_qdq_node = {
    .attributes = {
        [AXIS] = {.name = "axis", .type = ORT_OP_ATTR_INT, .integer = 1},
        [BLOCK_SIZE] = {.name = "block_size", .type = ORT_OP_ATTR_INT},
        [OUTPUT_DTYPE] = {.name = "output_dtype",
                          .type = ORT_OP_ATTR_INT}, /* B's own type is checked */
        [TRANS_A] = {.name = "transA", .type = ORT_OP_ATTR_INT},
        [TRANS_B] = {.name = "transB", .type = ORT_OP_ATTR_INT},
        [ALPHA] = {.name = "alpha", .type = ORT_OP_ATTR_FLOAT, .real = 1},
        [BETA] = {.name = "beta", .type = ORT_OP_ATTR_FLOAT, .real = 1},
    }};

/* The runtime gives an error for a producer that is out of this graph's sight. */
static const OrtNode *producer_of(const OrtValueInfo *value) {
    const OrtNode *producer = NULL;
    return succeeded(ort->ValueInfo_GetValueProducer(value, &producer, NULL)) ? producer : NULL;
}

/* In any domain. The node may be NULL. */
static bool has_type(const OrtNode *source, const char *type) {
    const char *its_type = NULL;
    return source && succeeded(ort->Node_GetOperatorType(source, &its_type)) &&
           !strcmp(its_type, type);
}

static OrtStatus *read_operator(const OrtNode *source, const Schema *schema, Verdict *verdict) {
    const char *domain = NULL, *type = NULL;
    TRY(ort->Node_GetDomain(source, &domain));
    TRY(ort->Node_GetOperatorType(source, &type));
    if (*domain) return REFUSE(verdict, "%s of the domain %s is unknown", type, domain);
    return read_node(source, schema, verdict);
}

static OrtStatus *read_weights(const OrtValueInfo *b, QdqNode *node, Verdict *verdict) {
    const OrtValueInfo *inputs[QDQ_INPUTS] = {0};
    Attribute *attributes = node->attributes;
    Form *forms = node->weights.forms, dequantized;
    TRY(read_operator(node->dequantize,
                      &(Schema){FIRST_DEQUANTIZE_VERSION, LAST_DEQUANTIZE_VERSION, attributes,
                                QDQ_ATTRIBUTES, inputs, QDQ_INPUTS},
                      verdict));
    if (*verdict->refusal) return NULL;
    if (attributes[TRANS_A].integer) return REFUSE(verdict, "transA is set");
    if (attributes[ALPHA].real != 1) return REFUSE(verdict, "alpha is not 1");
    if (attributes[BETA].real != 1 && node->biased) return REFUSE(verdict, "beta is not 1");
    node->weights.axis = attributes[AXIS].integer;
    node->weights.block_size = attributes[BLOCK_SIZE].integer;
    node->weights.transposed = attributes[TRANS_B].integer != 0;
    for (size_t i = 0; i < QDQ_INPUTS; i++) {
        bool constant = false;
        if (!inputs[i]) continue;
        TRY(ort->ValueInfo_IsConstantInitializer(inputs[i], &constant));
        if (!constant)
            return REFUSE(verdict, "its DequantizeLinear's %s is not constant", qdq_input_names[i]);
        TRY(form_of(inputs[i], &forms[i]));
    }
    const char *refusal = qdq_refusal(&node->weights);
    if (refusal) return REFUSE(verdict, "%s", refusal);
    TRY(form_of(b, &dequantized));
    if (dequantized.element == forms[SCALES].element && same_shape(&dequantized, &forms[CODES]))
        return NULL;
    return REFUSE(verdict, "B lacks its scales' type or its codes' shape");
}

static OrtStatus *feeds_quantizer(const OrtNode *source, bool *answer) {
    const OrtValueInfo *output = NULL;
    size_t count = 0;
    *answer = false;
    TRY(ort->Node_GetOutputs(source, &output, 1));
    TRY(ort->ValueInfo_GetValueNumConsumers(output, &count));
    if (!count) return NULL;
    const OrtNode **readers = calloc(count, sizeof(void *));
    int64_t *inputs = calloc(count, sizeof *inputs);
    OrtStatus *status = readers && inputs
                            ? ort->ValueInfo_GetValueConsumers(output, readers, inputs, count)
                            : fail("no memory to list %zu nodes", count);
    for (size_t i = 0; readers && i < count && !status; i++)
        *answer |= has_type(readers[i], "QuantizeLinear");
    free(readers);
    free(inputs);
    return status;
}

static OrtStatus *check_neighbours(const OrtNode *source, const OrtValueInfo *const *inputs,
                                   const QdqNode *node, Verdict *verdict) {
    /* The runtime has integer kernels for these. */
    bool quantized = false;
    TRY(feeds_quantizer(source, &quantized));
    if (quantized || has_type(producer_of(inputs[PRODUCT_A]), "DequantizeLinear"))
        return REFUSE(verdict, "its activations are quantized too");

    /* The floats are never written. */
    const OrtNode *reader = NULL;
    int64_t input = 0;
    TRY(sole_reader(node->dequantize, &reader, &input));
    if (!reader) return REFUSE(verdict, "its dequantized weights have another reader");

    bool vector = true;
    if (node->biased) TRY(is_own_vector(inputs[PRODUCT_C], qdq_n(&node->weights), &vector));
    return vector ? NULL : REFUSE(verdict, "C is not a constant [N] of the same graph");
}

OrtStatus *read_qdq_node(const OrtNode *source, QdqNode *node, Verdict *verdict) {
    const OrtValueInfo *inputs[PRODUCT_INPUTS] = {0};
    size_t count = 0;
    *node = default_qdq_node;
    if (!has_type(source, "MatMul") && !has_type(source, "Gemm")) return NULL;
    TRY(ort->Node_GetNumInputs(source, &count));
    if (count <= PRODUCT_B || count > PRODUCT_INPUTS) return NULL;
    TRY(ort->Node_GetInputs(source, inputs, count));
    const OrtNode *producer = inputs[PRODUCT_B] ? producer_of(inputs[PRODUCT_B]) : NULL;
    if (!has_type(producer, "DequantizeLinear")) return NULL;

    node->dequantize = producer;
    node->biased = inputs[PRODUCT_C] != NULL;
    TRY(read_operator(source,
                      &(Schema){FIRST_PRODUCT_VERSION, LAST_PRODUCT_VERSION, node->attributes,
                                QDQ_ATTRIBUTES, inputs, PRODUCT_INPUTS},
                      verdict));
    if (!*verdict->refusal) TRY(read_weights(inputs[PRODUCT_B], node, verdict));
    return *verdict->refusal ? NULL : check_neighbours(source, inputs, node, verdict);
}
