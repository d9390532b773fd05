/* The runtime offers a kernel its constants one by one, and may free each on return. Packing needs
 * them together, so all but the last are copied until then. */
#include "layer.h"
#include "routes.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    OrtKernelImpl base;
    Settings *settings;
    int64_t attributes[ATTRIBUTES];
    Tensor tensors[INPUTS];
    void *copies[INPUTS];
    size_t awaited; /* constants still to come */
    Layer layer;
} Kernel;

static void drop_copies(Kernel *kernel) {
    for (size_t i = 0; i < INPUTS; i++) {
        free(kernel->copies[i]);
        kernel->copies[i] = NULL;
    }
}

static OrtStatus *ORT_API_CALL take_constant(OrtKernelImpl *base, const OrtValue *value, int index,
                                             OrtAllocator *allocator,
                                             OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    Kernel *kernel = (Kernel *)base;
    *taken = index != INPUT_A;
    if (!*taken) return NULL;
    Tensor *tensor = &kernel->tensors[index];
    TRY(view_constant(&kernel->layer, (size_t)index, value, tensor));
    if (!--kernel->awaited) {
        OrtStatus *status =
            pack_layer(&kernel->layer, kernel->settings, kernel->attributes, kernel->tensors);
        drop_copies(kernel);
        return status;
    }
    kernel->copies[index] = malloc(tensor->bytes);
    if (!kernel->copies[index]) return fail("no memory for %zu bytes of weights", tensor->bytes);
    tensor->data = memcpy(kernel->copies[index], tensor->data, tensor->bytes);
    return NULL;
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    const Kernel *kernel = (Kernel *)base;
    if (kernel->awaited)
        return fail("node '%s': the runtime did not hand over its weights", kernel->layer.name);
    return run_layer(&kernel->layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    Kernel *kernel = (Kernel *)base;
    drop_copies(kernel);
    release_layer(&kernel->layer);
    free(kernel);
}

static OrtStatus *start_named(const OrtKernelInfo *info, Kernel *kernel) {
    size_t bytes = 0;
    TRY(ort->KernelInfo_GetNodeName(info, NULL, &bytes));
    char *name = malloc(bytes);
    if (!name) return fail("no memory for a node's name");
    OrtStatus *status = ort->KernelInfo_GetNodeName(info, name, &bytes);
    if (!status) start_layer(&kernel->layer, name, kernel->attributes);
    free(name);
    return status;
}

static OrtStatus *read_info(const OrtKernelInfo *info, Kernel *kernel) {
    for (size_t i = 0; i < ATTRIBUTES; i++) {
        const Attribute *known = &known_attributes[i];
        if (!succeeded(
                ort->KernelInfoGetAttribute_int64(info, known->name, &kernel->attributes[i])))
            kernel->attributes[i] = known->fallback;
    }
    size_t inputs = 0;
    TRY(ort->KernelInfo_GetInputCount(info, &inputs));
    for (size_t i = INPUT_B; i < inputs; i++) {
        size_t name_bytes = 0;
        TRY(ort->KernelInfo_GetInputName(info, i, NULL, &name_bytes));
        kernel->awaited += name_bytes > sizeof ""; /* an absent input has an empty name */
    }
    return start_named(info, kernel);
}

static OrtStatus *ORT_API_CALL create(void *settings, const OrtKernelInfo *info,
                                      OrtKernelImpl **created) {
    Kernel draft = {.base = {.ort_version_supported = API_VERSION,
                             .Compute = compute,
                             .Release = release,
                             .PrePackWeight = take_constant},
                    .settings = settings};
    TRY(read_info(info, &draft));
    Kernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail("no memory for a kernel");
    *kernel = draft;
    *created = &kernel->base;
    return NULL;
}

static OrtStatus *define(OrtKernelDefBuilder *builder, OrtKernelDef **definition) {
    TRY(ort_ep->KernelDefBuilder_SetDomain(builder, OPERATOR_DOMAIN));
    TRY(ort_ep->KernelDefBuilder_SetOperatorType(builder, OPERATOR_TYPE));
    TRY(ort_ep->KernelDefBuilder_SetSinceVersion(builder, 1, 1));
    TRY(ort_ep->KernelDefBuilder_SetExecutionProvider(builder, PROVIDER_NAME));
    return ort_ep->KernelDefBuilder_Build(builder, definition);
}

OrtStatus *register_kernel(OrtKernelRegistry *registry, Settings *settings) {
    OrtKernelDefBuilder *builder = NULL;
    OrtKernelDef *definition = NULL;
    TRY(ort_ep->CreateKernelDefBuilder(&builder));
    OrtStatus *status = define(builder, &definition);
    if (!status) status = ort_ep->KernelRegistry_AddKernel(registry, definition, create, settings);
    ort_ep->ReleaseKernelDef(definition);
    ort_ep->ReleaseKernelDefBuilder(builder);
    return status;
}
