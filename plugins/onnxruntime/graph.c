#include "graph.h"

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

OrtStatus *tensor_info(const OrtValueInfo *value, const OrtTensorTypeAndShapeInfo **info) {
    const OrtTypeInfo *type = NULL;
    TRY(ort->GetValueInfoTypeInfo(value, &type));
    return ort->CastTypeInfoToTensorInfo(type, info);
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
    *answer = constant && !outer;
    if (!*answer) return NULL;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    size_t rank = 0;
    int64_t its_length = 0;
    TRY(tensor_info(value, &info));
    TRY(ort->GetDimensionsCount(info, &rank));
    if (rank == 1) TRY(ort->GetDimensions(info, &its_length, 1));
    *answer = its_length == length;
    return NULL;
}
