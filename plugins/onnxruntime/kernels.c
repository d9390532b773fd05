#include "kernels.h"

#include "node.h"
#include "qdq_node.h"
#include "qmoe.h"

#include <stdlib.h>

typedef struct {
    const char *domain, *type;
    int first_version, last_version;
    bool in_place; /* the output may take either input's memory */
    OrtKernelCreateFunc create;
} Operator;

static const Operator operators[] = {
    {OPERATOR_DOMAIN, OPERATOR_TYPE, 1, 1, false, create_product_kernel},
    {OPERATOR_DOMAIN, QMOE_TYPE, 1, 1, false, create_qmoe_kernel},
    {"", "Add", FIRST_ADD_VERSION, LAST_ADD_VERSION, true, create_add_kernel},
    {"", "DequantizeLinear", FIRST_DEQUANTIZE_VERSION, LAST_DEQUANTIZE_VERSION, false,
     create_dequantize_kernel},
    {"", "MatMul", FIRST_PRODUCT_VERSION, LAST_PRODUCT_VERSION, false, create_matmul_kernel},
    {"", "Gemm", FIRST_PRODUCT_VERSION, LAST_PRODUCT_VERSION, false, create_gemm_kernel},
};

static OrtStatus *define(OrtKernelDefBuilder *builder, const Operator *op,
                         OrtKernelDef **definition) {
    static const int inputs[] = {0, 1}, outputs[] = {0, 0};
    TRY(ort_ep->KernelDefBuilder_SetDomain(builder, op->domain));
    TRY(ort_ep->KernelDefBuilder_SetOperatorType(builder, op->type));
    TRY(ort_ep->KernelDefBuilder_SetSinceVersion(builder, op->first_version, op->last_version));
    TRY(ort_ep->KernelDefBuilder_SetExecutionProvider(builder, PROVIDER_NAME));
    if (op->in_place)
        TRY(ort_ep->KernelDefBuilder_AddInputOutputMutableAliases(builder, inputs, outputs, 2));
    return ort_ep->KernelDefBuilder_Build(builder, definition);
}

static OrtStatus *register_kernel(OrtKernelRegistry *registry, const Operator *op, Shared *shared) {
    OrtKernelDefBuilder *builder = NULL;
    OrtKernelDef *definition = NULL;
    TRY(ort_ep->CreateKernelDefBuilder(&builder));
    OrtStatus *status = define(builder, op, &definition);
    if (!status)
        status = ort_ep->KernelRegistry_AddKernel(registry, definition, op->create, shared);
    ort_ep->ReleaseKernelDef(definition);
    ort_ep->ReleaseKernelDefBuilder(builder);
    return status;
}

OrtStatus *register_kernels(OrtKernelRegistry *registry, Shared *shared) {
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++)
        TRY(register_kernel(registry, &operators[i], shared));
    return NULL;
}

static OrtStatus *get_name(const OrtKernelInfo *info, NameKind kind, size_t index, char *name,
                           size_t *bytes) {
    if (kind == INPUT_NAME) return ort->KernelInfo_GetInputName(info, index, name, bytes);
    if (kind == OUTPUT_NAME) return ort->KernelInfo_GetOutputName(info, index, name, bytes);
    return ort->KernelInfo_GetNodeName(info, name, bytes);
}

OrtStatus *copy_name(const OrtKernelInfo *info, NameKind kind, size_t index, char **name) {
    size_t bytes = 0;
    TRY(get_name(info, kind, index, NULL, &bytes));
    *name = malloc(bytes);
    return *name ? get_name(info, kind, index, *name, &bytes) : fail("no memory for a name");
}

OrtStatus *input_is_present(const OrtKernelInfo *info, size_t index, bool *answer) {
    size_t count = 0, name_bytes = 0;
    TRY(ort->KernelInfo_GetInputCount(info, &count));
    if (index < count) TRY(ort->KernelInfo_GetInputName(info, index, NULL, &name_bytes));
    *answer = name_bytes > sizeof ""; /* an absent input has an empty name */
    return NULL;
}

int64_t attribute_or(const OrtKernelInfo *info, const char *name, int64_t fallback) {
    int64_t value = 0;
    return succeeded(ort->KernelInfoGetAttribute_int64(info, name, &value)) ? value : fallback;
}

const OrtValue *own_constant(const OrtKernelInfo *info, size_t index) {
    const OrtValue *value = NULL;
    int constant = 0;
    bool found = succeeded(ort->KernelInfoGetConstantInput_tensor(info, index, &constant, &value));
    return found && constant ? value : NULL;
}
