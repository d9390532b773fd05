/* The provider's kernels.
 *
 * Nodes are never fused and compiled. A compiled node is shown the model's constants before
 * AddInitializer has replaced them, cannot be saved, and costs a walk of the whole graph. A kernel
 * gets the values that the session really has. So a folded Add keeps a kernel of its own, which
 * lends its constant to the product's and then only passes the sum on. Likewise a
 * DequantizeLinear packs its constants for the product that reads it, and then does nothing. */
#include "nbits/node.h"
#include "provider.h"
#include "qdq/node.h"
#include "qmoe/node.h"

typedef struct {
    const char *domain, *type;
    int first_version, last_version;
    bool in_place; /* the output may take either input's memory */
    OrtKernelCreateFunc create;
} Operator;

static const Operator operators[] = {
    {CONTRIB_DOMAIN, NBITS_TYPE, 1, 1, false, create_nbits_kernel},
    {CONTRIB_DOMAIN, QMOE_TYPE, 1, 1, false, create_qmoe_kernel},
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
