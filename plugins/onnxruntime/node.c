/* A node is taken only if every part of it is known: a later runtime may add attributes or inputs
 * that change its meaning. */
#include "node.h"

#include "graph.h"

#include <inttypes.h>
#include <string.h>

const Attribute known_attributes[ATTRIBUTES] = {
    [ATTR_K] = {"K", 0},
    [ATTR_N] = {"N", 0},
    [ATTR_BITS] = {"bits", 4},
    [ATTR_BLOCK_SIZE] = {"block_size", 0},
    [ATTR_LEVEL] = {"accuracy_level", 0},
    [ATTR_PREPACKED] = {"weight_prepacked", 0},
};

const char *const input_names[INPUTS] = {"A", "B", "scales", "zero_points", "g_idx", "bias"};

OrtStatus *is_matmul_nbits(const OrtNode *source, bool *answer) {
    return is_operator(source, OPERATOR_DOMAIN, OPERATOR_TYPE, answer);
}

OrtStatus *may_call_function(const OrtNode *source, bool *answer) {
    const char *domain = NULL;
    TRY(ort->Node_GetDomain(source, &domain));
    *answer = *domain && strcmp(domain, "ai.onnx.ml") != 0 && strcmp(domain, OPERATOR_DOMAIN) != 0;
    return NULL;
}

static OrtStatus *read_attributes(const OrtNode *source, Node *node) {
    const OrtOpAttr *found[4 * ATTRIBUTES];
    size_t count = 0;
    TRY(ort->Node_GetNumAttributes(source, &count));
    if (count > sizeof found / sizeof(void *)) return REFUSE(node, "it has unknown attributes");
    TRY(ort->Node_GetAttributes(source, found, count));

    for (size_t i = 0; i < ATTRIBUTES; i++) node->attributes[i] = known_attributes[i].fallback;
    for (size_t i = 0; i < count; i++) {
        const char *name = NULL;
        TRY(ort->OpAttr_GetName(found[i], &name));
        size_t index = 0, bytes = 0;
        while (index < ATTRIBUTES && strcmp(name, known_attributes[index].name) != 0) index++;
        if (index == ATTRIBUTES) return REFUSE(node, "its attribute %s is unknown", name);
        TRY(ort->ReadOpAttr(found[i], ORT_OP_ATTR_INT, &node->attributes[index], sizeof(int64_t),
                            &bytes));
    }
    return NULL;
}

bool is_block_size(int64_t block) {
    return block >= MIN_BLOCK_SIZE && block <= MAX_BLOCK_SIZE && !(block & (block - 1));
}

static OrtStatus *check_attributes(Node *node) {
    const int64_t *values = node->attributes;
    int64_t bits = values[ATTR_BITS], block = values[ATTR_BLOCK_SIZE];
    if (values[ATTR_PREPACKED]) return REFUSE(node, "weight_prepacked is set");
    if (values[ATTR_N] < 1 || values[ATTR_K] < 1) return REFUSE(node, "N or K is below 1");
    if (bits != 2 && bits != 4 && bits != 8)
        return REFUSE(node, "bits is %" PRId64 ", not 2, 4 or 8", bits);
    if (!is_block_size(block))
        return REFUSE(node, "block_size is %" PRId64 ", not 16, 32, 64, 128 or 256", block);
    return NULL;
}

bool suits_input(size_t index, lowgemm_type type) {
    return index == INPUT_ZERO_POINTS || (type == LOWGEMM_PACKED) == (index == INPUT_B);
}

/* Later runtimes give an empty B a meaning. 1.24 reads past its end, so there the node is claimed,
 * and refused when it is packed. */
static OrtStatus *check_not_empty(Node *node, const OrtTensorTypeAndShapeInfo *b) {
    size_t elements = 0;
    TRY(ort->GetTensorShapeElementCount(b, &elements));
    return elements || ort_is_1_24 ? NULL : REFUSE(node, "its input B is empty");
}

static OrtStatus *check_input(Node *node, size_t index) {
    const char *name = input_names[index];
    if (index == INPUT_G_IDX) return REFUSE(node, "it has g_idx");

    bool constant = false;
    TRY(ort->ValueInfo_IsConstantInitializer(node->inputs[index], &constant));
    if (constant != (index != INPUT_A))
        return REFUSE(node, "its input %s is %sconstant", name, constant ? "" : "not ");

    const OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    lowgemm_type type = LOWGEMM_F32;
    TRY(tensor_info(node->inputs[index], &info));
    TRY(ort->GetTensorElementType(info, &element));
    if (!to_lowgemm_type(element, &type) || !suits_input(index, type))
        return REFUSE(node, "its input %s has the ONNX type %d", name, (int)element);
    return index == INPUT_B ? check_not_empty(node, info) : NULL;
}

static OrtStatus *read_inputs(const OrtNode *source, Node *node) {
    size_t count = 0;
    TRY(ort->Node_GetNumInputs(source, &count));
    if (count > INPUTS) return REFUSE(node, "it has unknown inputs");
    TRY(ort->Node_GetInputs(source, node->inputs, count));
    for (size_t i = 0; i < count; i++)
        if (node->inputs[i]) TRY(check_input(node, i));
    return NULL;
}

OrtStatus *read_node(const OrtNode *source, Node *node) {
    *node = (Node){0};
    int version = 0;
    bool available = false;
    TRY(ort->Node_GetName(source, &node->name));
    TRY(is_available(source, &available));
    if (!available) return REFUSE(node, "another provider has it");
    TRY(ort->Node_GetSinceVersion(source, &version));
    if (version != 1) return REFUSE(node, "its version %d is unknown", version);
    TRY(read_attributes(source, node));
    if (!*node->refusal) TRY(check_attributes(node));
    return *node->refusal ? NULL : read_inputs(source, node);
}

/* Its kernel looks for the product's, so it must be made later. */
static OrtStatus *is_later_add(const OrtNode *reader, const OrtNode *product, bool *answer) {
    bool add = false, available = false;
    int version = 0;
    size_t id = 0, product_id = 0;
    TRY(is_operator(reader, "", "Add", &add));
    TRY(is_available(reader, &available));
    TRY(ort->Node_GetSinceVersion(reader, &version));
    TRY(ort->Node_GetId(reader, &id));
    TRY(ort->Node_GetId(product, &product_id));
    *answer = add && available && version >= FIRST_ADD_VERSION && version <= LAST_ADD_VERSION &&
              id > product_id;
    return NULL;
}

OrtStatus *find_add(const OrtNode *source, int64_t n, const OrtNode **add) {
    const OrtNode *reader = NULL;
    int64_t side = 0;
    bool fits = false;
    *add = NULL;
    TRY(sole_reader(source, &reader, &side));
    if (reader) TRY(is_later_add(reader, source, &fits));
    if (!fits) return NULL;

    const OrtValueInfo *terms[2];
    TRY(ort->Node_GetInputs(reader, terms, 2));
    /* An outer graph's constant may reach the Add's kernel only after the product has run. */
    TRY(is_own_vector(terms[!side], n, &fits));
    if (fits) *add = reader;
    return NULL;
}
