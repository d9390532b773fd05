#include "nbits/node.h"

#include "host/settings.h"

#include <inttypes.h>

const NbitsNode default_nbits_node = {
    .attributes = {
        [ATTR_K] = {.name = "K", .type = ORT_OP_ATTR_INT},
        [ATTR_N] = {.name = "N", .type = ORT_OP_ATTR_INT},
        [ATTR_BITS] = {.name = "bits", .type = ORT_OP_ATTR_INT, .integer = 4},
        [ATTR_BLOCK_SIZE] = {.name = "block_size", .type = ORT_OP_ATTR_INT},
        [ATTR_LEVEL] = {.name = "accuracy_level", .type = ORT_OP_ATTR_INT},
        [ATTR_PREPACKED] = {.name = "weight_prepacked", .type = ORT_OP_ATTR_INT},
    }};

const char *const input_names[INPUTS] = {"A", "B", "scales", "zero_points", "g_idx", "bias"};

static OrtStatus *check_attributes(const Attribute *values, Verdict *verdict) {
    int64_t bits = values[ATTR_BITS].integer, block = values[ATTR_BLOCK_SIZE].integer;
    if (values[ATTR_PREPACKED].integer) return REFUSE(verdict, "weight_prepacked is set");
    if (values[ATTR_N].integer < 1 || values[ATTR_K].integer < 1)
        return REFUSE(verdict, "N or K is below 1");
    if (bits != 2 && bits != 4 && bits != 8)
        return REFUSE(verdict, "bits is %" PRId64 ", not 2, 4 or 8", bits);
    if (!is_block_size(block))
        return REFUSE(verdict, "block_size is %" PRId64 ", not 16, 32, 64, 128 or 256", block);
    return NULL;
}

bool suits_input(size_t index, lowgemm_type type) {
    return index == INPUT_ZERO_POINTS || (type == LOWGEMM_PACKED) == (index == INPUT_B);
}

static OrtStatus *check_input(const OrtValueInfo *input, size_t index, Verdict *verdict) {
    const char *name = input_names[index];
    if (index == INPUT_G_IDX) return REFUSE(verdict, "it has g_idx");

    bool constant = false;
    TRY(ort->ValueInfo_IsConstantInitializer(input, &constant));
    if (constant != (index != INPUT_A))
        return REFUSE(verdict, "its input %s is %sconstant", name, constant ? "" : "not ");

    Form form;
    lowgemm_type type = LOWGEMM_F32;
    TRY(form_of(input, &form));
    if (!to_lowgemm_type(form.element, &type) || !suits_input(index, type))
        return REFUSE(verdict, "its input %s has the ONNX type %d", name, (int)form.element);
    /* Later runtimes give an empty B a meaning. 1.24 reads past its end, so there the node is
     * claimed, and refused when it is packed. */
    for (size_t i = 0; index == INPUT_B && !ort_is_1_24 && i < form.rank % OTHER_RANK; i++)
        if (!form.shape[i]) return REFUSE(verdict, "its input B is empty");
    return NULL;
}

OrtStatus *read_nbits_node(const OrtNode *source, NbitsNode *node, Verdict *verdict) {
    *node = default_nbits_node;
    TRY(read_node(source, &(Schema){1, 1, node->attributes, ATTRIBUTES, node->inputs, INPUTS},
                  verdict));
    if (!*verdict->refusal) TRY(check_attributes(node->attributes, verdict));
    for (size_t i = 0; i < INPUTS && !*verdict->refusal; i++)
        if (node->inputs[i]) TRY(check_input(node->inputs[i], i, verdict));
    return NULL;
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
