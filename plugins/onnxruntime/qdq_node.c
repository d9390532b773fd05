/* As for MatMulNBits, a product is taken only if every part of its two nodes is known. */
#include "qdq_node.h"

#include "graph.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ATTRIBUTES = 16 };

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

static OrtStatus *form_of(const OrtValueInfo *value, Form *form) {
    const OrtTensorTypeAndShapeInfo *info = NULL;
    TRY(tensor_info(value, &info));
    return read_form(info, form);
}

static OrtStatus *read_int(const OrtOpAttr *attribute, int64_t *value) {
    size_t bytes = 0;
    return ort->ReadOpAttr(attribute, ORT_OP_ATTR_INT, value, sizeof *value, &bytes);
}

/* The two operators' attributes have no name in common, and the runtime checks which is whose. */
static OrtStatus *read_attribute(const OrtOpAttr *attribute, QdqNode *node) {
    const char *name = NULL;
    TRY(ort->OpAttr_GetName(attribute, &name));
    if (!strcmp(name, "axis")) return read_int(attribute, &node->weights.axis);
    if (!strcmp(name, "block_size")) return read_int(attribute, &node->weights.block_size);
    if (!strcmp(name, "output_dtype")) return NULL; /* B's own type is checked */
    if (!strcmp(name, "transA") || !strcmp(name, "transB")) {
        int64_t set = 0;
        TRY(read_int(attribute, &set));
        if (!strcmp(name, "transA")) return set ? REFUSE(node, "transA is set") : NULL;
        node->weights.transposed = set != 0;
        return NULL;
    }
    if (!strcmp(name, "beta") && !node->biased) return NULL;
    if (!strcmp(name, "alpha") || !strcmp(name, "beta")) {
        float factor = 0;
        size_t bytes = 0;
        TRY(ort->ReadOpAttr(attribute, ORT_OP_ATTR_FLOAT, &factor, sizeof factor, &bytes));
        return factor == 1 ? NULL : REFUSE(node, "%s is not 1", name);
    }
    return REFUSE(node, "its attribute %s is unknown", name);
}

static OrtStatus *read_operator(const OrtNode *source, int first_version, int last_version,
                                QdqNode *node) {
    const char *domain = NULL, *type = NULL;
    bool available = false;
    int version = 0;
    TRY(is_available(source, &available));
    if (!available) return REFUSE(node, "another provider has it");
    TRY(ort->Node_GetDomain(source, &domain));
    TRY(ort->Node_GetOperatorType(source, &type));
    if (*domain) return REFUSE(node, "%s of the domain %s is unknown", type, domain);
    TRY(ort->Node_GetSinceVersion(source, &version));
    if (version < first_version || version > last_version)
        return REFUSE(node, "version %d of %s is unknown", version, type);

    const OrtOpAttr *attributes[MAX_ATTRIBUTES];
    size_t count = 0;
    TRY(ort->Node_GetNumAttributes(source, &count));
    if (count > MAX_ATTRIBUTES) return REFUSE(node, "it has unknown attributes");
    if (count) TRY(ort->Node_GetAttributes(source, attributes, count));
    for (size_t i = 0; i < count; i++) TRY(read_attribute(attributes[i], node));
    return NULL;
}

static OrtStatus *read_weights(const OrtValueInfo *b, QdqNode *node) {
    const OrtValueInfo *inputs[QDQ_INPUTS] = {0};
    Form *forms = node->weights.forms, dequantized;
    size_t count = 0;
    TRY(ort->Node_GetNumInputs(node->dequantize, &count));
    if (count > QDQ_INPUTS) return REFUSE(node, "its DequantizeLinear has unknown inputs");
    TRY(ort->Node_GetInputs(node->dequantize, inputs, count));
    for (size_t i = 0; i < count; i++) {
        bool constant = false;
        if (!inputs[i]) continue;
        TRY(ort->ValueInfo_IsConstantInitializer(inputs[i], &constant));
        if (!constant)
            return REFUSE(node, "its DequantizeLinear's %s is not constant", qdq_input_names[i]);
        TRY(form_of(inputs[i], &forms[i]));
    }
    const char *refusal = qdq_refusal(&node->weights);
    if (refusal) return REFUSE(node, "%s", refusal);
    TRY(form_of(b, &dequantized));
    if (dequantized.element == forms[QDQ_SCALES].element &&
        same_shape(&dequantized, &forms[QDQ_CODES]))
        return NULL;
    return REFUSE(node, "B lacks its scales' type or its codes' shape");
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
                                   QdqNode *node) {
    /* The runtime has integer kernels for these. */
    bool quantized = false;
    TRY(feeds_quantizer(source, &quantized));
    if (quantized || has_type(producer_of(inputs[PRODUCT_A]), "DequantizeLinear"))
        return REFUSE(node, "its activations are quantized too");

    /* The floats are never written. */
    const OrtNode *reader = NULL;
    int64_t input = 0;
    TRY(sole_reader(node->dequantize, &reader, &input));
    if (!reader) return REFUSE(node, "its dequantized weights have another reader");

    bool vector = true;
    if (node->biased) TRY(is_own_vector(inputs[PRODUCT_C], qdq_n(&node->weights), &vector));
    return vector ? NULL : REFUSE(node, "C is not a constant [N] of the same graph");
}

OrtStatus *read_qdq_node(const OrtNode *source, QdqNode *node) {
    const OrtValueInfo *inputs[PRODUCT_INPUTS] = {0};
    size_t count = 0;
    *node = (QdqNode){.weights = {.axis = DEFAULT_AXIS}};
    if (!has_type(source, "MatMul") && !has_type(source, "Gemm")) return NULL;
    TRY(ort->Node_GetNumInputs(source, &count));
    if (count <= PRODUCT_B || count > PRODUCT_INPUTS) return NULL;
    TRY(ort->Node_GetInputs(source, inputs, count));
    const OrtNode *producer = inputs[PRODUCT_B] ? producer_of(inputs[PRODUCT_B]) : NULL;
    if (!has_type(producer, "DequantizeLinear")) return NULL;

    node->dequantize = producer;
    node->biased = inputs[PRODUCT_C] != NULL;
    TRY(ort->Node_GetName(source, &node->name));
    TRY(read_operator(source, FIRST_PRODUCT_VERSION, LAST_PRODUCT_VERSION, node));
    if (!*node->refusal)
        TRY(read_operator(producer, FIRST_DEQUANTIZE_VERSION, LAST_DEQUANTIZE_VERSION, node));
    if (!*node->refusal) TRY(read_weights(inputs[PRODUCT_B], node));
    return *node->refusal ? NULL : check_neighbours(source, inputs, node);
}
