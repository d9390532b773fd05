/* A QMoE node is taken only if every part of it is known: each runtime adds attributes and inputs
 * that change its meaning. */
#include "graph.h"
#include "qmoe.h"
#include "qmoe_spec.h"

#include <string.h>

/* More of either than any schema has. */
enum { MOST_LISTED = 64 };

static OrtStatus *read_attribute(const OrtOpAttr *source, QmoeSpec *spec) {
    const char *name = NULL;
    TRY(ort->OpAttr_GetName(source, &name));
    for (QmoeAttribute *known = spec->attributes; known < spec->attributes + QMOE_ATTRIBUTES;
         known++) {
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
        return known->present ? NULL : REFUSE(spec, "its attribute %s has an unknown value", name);
    }
    return REFUSE(spec, "its attribute %s is unknown", name);
}

static OrtStatus *read_attributes(const OrtNode *source, QmoeSpec *spec) {
    const OrtOpAttr *found[MOST_LISTED];
    size_t count = 0;
    TRY(ort->Node_GetNumAttributes(source, &count));
    if (count > MOST_LISTED) return REFUSE(spec, "it has unknown attributes");
    TRY(ort->Node_GetAttributes(source, found, count));
    for (size_t i = 0; i < count; i++) TRY(read_attribute(found[i], spec));
    return NULL;
}

static OrtStatus *read_inputs(const OrtNode *source, QmoeSpec *spec) {
    const OrtValueInfo *found[MOST_LISTED];
    size_t count = 0;
    TRY(ort->Node_GetNumInputs(source, &count));
    if (count > MOST_LISTED) return REFUSE(spec, "it has unknown inputs");
    TRY(ort->Node_GetInputs(source, found, count));
    for (size_t i = 0; i < count; i++) {
        if (!found[i]) continue;
        if (i >= QMOE_INPUTS) return REFUSE(spec, "its input %zu is unknown", i);
        bool constant = false;
        const OrtTypeInfo *type = NULL;
        TRY(ort->ValueInfo_IsConstantInitializer(found[i], &constant));
        if (is_qmoe_weight(i) && !constant)
            return REFUSE(spec, "its input %s is not constant", qmoe_input_names[i]);
        TRY(ort->GetValueInfoTypeInfo(found[i], &type));
        TRY(declare_qmoe_input(spec, i, type));
    }
    return NULL;
}

static OrtStatus *read_node(const OrtNode *source, QmoeSpec *spec) {
    bool available = false;
    int version = 0;
    size_t outputs = 0;
    start_qmoe_spec(spec);
    TRY(is_available(source, &available));
    if (!available) return REFUSE(spec, "another provider has it");
    TRY(ort->Node_GetSinceVersion(source, &version));
    if (version != 1) return REFUSE(spec, "its version %d is unknown", version);
    TRY(ort->Node_GetNumOutputs(source, &outputs));
    if (outputs != 1) return REFUSE(spec, "it has unknown outputs");
    TRY(read_attributes(source, spec));
    return *spec->refusal ? NULL : read_inputs(source, spec);
}

OrtStatus *claim_qmoe(const Settings *settings, const OrtNode *source,
                      OrtEpGraphSupportInfo *claims, size_t *seen, size_t *claimed) {
    const char *name = NULL;
    bool ours = false;
    TRY(is_operator(source, "com.microsoft", QMOE_TYPE, &ours));
    if (!ours) return NULL;
    ++*seen;

    QmoeSpec spec;
    TRY(read_node(source, &spec));
    if (!*spec.refusal && interpret_qmoe(&spec)) {
        ++*claimed;
        return ort_ep->EpGraphSupportInfo_AddSingleNode(claims, source);
    }
    TRY(ort->Node_GetName(source, &name));
    say(&settings->log, ORT_LOGGING_LEVEL_VERBOSE, "node '%s' stays with the runtime: %s", name,
        spec.refusal);
    return NULL;
}
