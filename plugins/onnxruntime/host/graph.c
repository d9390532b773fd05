#include "host/graph.h"

#include <string.h>

OrtStatus *is_operator(const OrtNode *source, const char *domain, const char *type, bool *answer) {
    const char *its_domain = NULL, *its_type = NULL;
    TRY(ort->Node_GetDomain(source, &its_domain));
    TRY(ort->Node_GetOperatorType(source, &its_type));
    *answer = !strcmp(its_domain, domain) && !strcmp(its_type, type);
    return NULL;
}

/* The runtime also shows the nodes that an earlier provider has claimed. */
OrtStatus *is_available(const OrtNode *source, bool *answer) {
    const char *owner = NULL;
    TRY(ort->Node_GetEpName(source, &owner));
    *answer = !owner || !*owner || !strcmp(owner, PROVIDER_NAME);
    return NULL;
}

static OrtStatus *read_attribute(const OrtOpAttr *source, const Schema *schema, Verdict *verdict) {
    const char *name = NULL;
    TRY(ort->OpAttr_GetName(source, &name));
    for (Attribute *known = schema->attributes;
         known < schema->attributes + schema->attribute_count; known++) {
        if (strcmp(name, known->name) != 0) continue;
        void *value = &known->integer;
        size_t room = sizeof known->integer, bytes = 0;
        if (known->type == ORT_OP_ATTR_FLOAT) {
            value = &known->real;
            room = sizeof known->real;
        } else if (known->type == ORT_OP_ATTR_STRING) {
            value = memset(known->text, 0, sizeof known->text); /* it comes with no terminator */
            room = sizeof known->text - 1;
        }
        known->present = succeeded(ort->ReadOpAttr(source, known->type, value, room, &bytes));
        return known->present ? NULL
                              : REFUSE(verdict, "its attribute %s has an unknown value", name);
    }
    return REFUSE(verdict, "its attribute %s is unknown", name);
}

static OrtStatus *read_lists(const OrtNode *source, const Schema *schema, Verdict *verdict) {
    enum { MOST_LISTED = 64 }; /* more than any schema has */
    const OrtOpAttr *attributes[MOST_LISTED];
    const OrtValueInfo *inputs[MOST_LISTED] = {0};
    size_t attribute_count = 0, input_count = 0, output_count = 0;
    TRY(ort->Node_GetNumAttributes(source, &attribute_count));
    TRY(ort->Node_GetNumInputs(source, &input_count));
    TRY(ort->Node_GetNumOutputs(source, &output_count));
    if (attribute_count > MOST_LISTED || input_count > MOST_LISTED || output_count != 1)
        return REFUSE(verdict, "it has unknown attributes, inputs or outputs");
    if (attribute_count) TRY(ort->Node_GetAttributes(source, attributes, attribute_count));
    for (size_t i = 0; i < attribute_count; i++)
        TRY(read_attribute(attributes[i], schema, verdict));
    TRY(ort->Node_GetInputs(source, inputs, input_count));
    for (size_t i = 0; i < schema->input_count; i++) schema->inputs[i] = inputs[i];
    for (size_t i = schema->input_count; i < input_count && !*verdict->refusal; i++)
        if (inputs[i]) return REFUSE(verdict, "its input %zu is unknown", i);
    return NULL;
}

OrtStatus *read_node(const OrtNode *source, const Schema *schema, Verdict *verdict) {
    const char *type = NULL;
    bool available = false;
    int version = 0;
    TRY(is_available(source, &available));
    if (!available) return REFUSE(verdict, "another provider has it");
    TRY(ort->Node_GetOperatorType(source, &type));
    TRY(ort->Node_GetSinceVersion(source, &version));
    if (version < schema->first_version || version > schema->last_version)
        return REFUSE(verdict, "version %d of %s is unknown", version, type);
    return read_lists(source, schema, verdict);
}

OrtStatus *read_form(const OrtTypeInfo *type, Form *form) {
    const OrtTensorTypeAndShapeInfo *info = NULL;
    size_t rank = OTHER_RANK;
    *form = (Form){.rank = OTHER_RANK};
    TRY(ort->CastTypeInfoToTensorInfo(type, &info));
    if (!info) return NULL;
    TRY(ort->GetTensorElementType(info, &form->element));
    if (ort->TensorTypeAndShape_HasShape(info)) TRY(ort->GetDimensionsCount(info, &rank));
    if (rank >= OTHER_RANK) return NULL;
    form->rank = rank;
    return ort->GetDimensions(info, form->shape, rank);
}

OrtStatus *form_of(const OrtValueInfo *value, Form *form) {
    const OrtTypeInfo *type = NULL;
    TRY(ort->GetValueInfoTypeInfo(value, &type));
    return read_form(type, form);
}

bool same_shape(const Form *a, const Form *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, sizeof a->shape);
}

OrtStatus *view_as_declared(const char *node, const char *input, const Form *declared,
                            const OrtValue *value, Tensor *tensor) {
    const int64_t *shape = NULL;
    Form form = {0};
    TRY(ort->GetTensorElementTypeAndShapeDataReference(value, &form.element, &shape, &form.rank));
    for (size_t i = 0; i < form.rank && i + 1 < OTHER_RANK; i++) form.shape[i] = shape[i];
    if (form.element != declared->element || !same_shape(&form, declared))
        return fail("node '%s': %s: expected the type and shape that the model declares", node,
                    input);
    if (!to_lowgemm_type(form.element, &tensor->type)) tensor->type = LOWGEMM_PACKED;
    TRY(ort->GetTensorSizeInBytes(value, &tensor->bytes));
    return ort->GetTensorData(value, &tensor->data);
}

OrtStatus *sole_reader(const OrtNode *source, const OrtNode **reader, int64_t *input) {
    const OrtValueInfo *product = NULL;
    bool leaves_graph = false;
    size_t readers = 0;
    TRY(ort->Node_GetOutputs(source, &product, 1));
    TRY(ort->ValueInfo_IsGraphOutput(product, &leaves_graph));
    TRY(ort->ValueInfo_GetValueNumConsumers(product, &readers));
    *reader = NULL;
    if (leaves_graph || readers != 1) return NULL;
    return ort->ValueInfo_GetValueConsumers(product, reader, input, 1);
}

OrtStatus *is_own_vector(const OrtValueInfo *value, int64_t length, bool *answer) {
    bool constant = false, outer = false;
    TRY(ort->ValueInfo_IsConstantInitializer(value, &constant));
    TRY(ort->ValueInfo_IsFromOuterScope(value, &outer));
    Form form = {0};
    if (constant && !outer) TRY(form_of(value, &form));
    *answer = form.rank == 1 && form.shape[0] == length;
    return NULL;
}
