/* A QMoE node. Each projection is packed on its own, from constants that come in three ways:
 * - Those of the node's own graph can be read from when the kernel is made until it has taken them.
 *   With prepacking on, packing waits for the first offer, so that originals are freed as it goes.
 * - Prepacking also offers those of the graph above, and may free each on return. So what is
 *   offered before the rest of its projection is known is copied.
 * - The others are inputs of the first run. */
#include "heap.h"
#include "kernels.h"
#include "qmoe.h"
#include "qmoe_layer.h"
#include "qmoe_mode.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    OrtKernelImpl base;
    QmoeLayer layer;
    Tensor tensors[PROJECTIONS][PARTS]; /* those known so far */
    void *copies[PROJECTIONS][PARTS];
} QmoeKernel;

/* AddInitializer may have brought any type and shape. */
static OrtStatus *view_weight(const QmoeLayer *layer, size_t index, const OrtValue *value,
                              Tensor *tensor) {
    const Declared *declared = &layer->spec.inputs[index];
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(ort->GetTensorElementTypeAndShapeDataReference(value, &element, &shape, &rank));
    if (element != declared->element || rank != declared->rank ||
        memcmp(shape, declared->dims, rank * sizeof *shape) != 0)
        return FAIL_IN(layer, "%s: expected the type and shape that the model declares",
                       qmoe_input_names[index]);
    return view_tensor(value, tensor, &shape, &rank);
}

static bool awaits(const QmoeKernel *kernel, Projection projection, Part part) {
    return kernel->layer.spec.inputs[qmoe_input_of[projection][part]].present &&
           !kernel->tensors[projection][part].data;
}

static bool awaits_any(const QmoeKernel *kernel, Projection projection) {
    for (Part part = CODES; part < PARTS; part++)
        if (awaits(kernel, projection, part)) return true;
    return false;
}

static bool needs_packing(const QmoeKernel *kernel, Projection projection) {
    return kernel->layer.spec.geometry[projection].n &&
           !atomic_load(&kernel->layer.stacks[projection]);
}

/* If calls overlap, the first to finish counts. */
static OrtStatus *pack(QmoeLayer *layer, Projection projection, const Tensor tensors[PARTS]) {
    Stack *stack = NULL, *none = NULL;
    TRY(pack_stack(&layer->spec.geometry[projection], layer->spec.experts.count, tensors,
                   layer->threads, &stack));
    if (!atomic_compare_exchange_strong(&layer->stacks[projection], &none, stack))
        release_stack(stack);
    return NULL;
}

static void drop_copies(QmoeKernel *kernel, Projection projection) {
    for (Part part = CODES; part < PARTS; part++) {
        free(kernel->copies[projection][part]);
        kernel->copies[projection][part] = NULL;
    }
}

static OrtStatus *take(QmoeKernel *kernel, Projection projection, Part part,
                       const OrtValue *value) {
    if (!needs_packing(kernel, projection)) return NULL;
    Tensor *tensor = &kernel->tensors[projection][part];
    TRY(view_weight(&kernel->layer, qmoe_input_of[projection][part], value, tensor));
    if (part == CODES) trim_heap(tensor->bytes);
    if (!awaits_any(kernel, projection)) {
        TRY(pack(&kernel->layer, projection, kernel->tensors[projection]));
        drop_copies(kernel, projection);
        return NULL;
    }
    void *copy = kernel->copies[projection][part] = malloc(tensor->bytes);
    if (!copy) return fail("no memory for %zu bytes of weights", tensor->bytes);
    tensor->data = memcpy(copy, tensor->data, tensor->bytes);
    return NULL;
}

static OrtStatus *ORT_API_CALL take_constant(OrtKernelImpl *base, const OrtValue *value, int index,
                                             OrtAllocator *allocator,
                                             OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    *taken = is_qmoe_weight((size_t)index);
    for (Projection projection = FC1; projection < PROJECTIONS; projection++)
        for (Part part = CODES; part < PARTS; part++)
            if (qmoe_input_of[projection][part] == (size_t)index)
                return take((QmoeKernel *)base, projection, part, value);
    return NULL;
}

/* First runs may overlap, so this changes nothing of the kernel but through pack. */
static OrtStatus *pack_from_inputs(QmoeKernel *kernel, Projection projection,
                                   const OrtKernelContext *context) {
    Tensor tensors[PARTS];
    memcpy(tensors, kernel->tensors[projection], sizeof tensors);
    for (Part part = CODES; part < PARTS; part++) {
        if (!awaits(kernel, projection, part)) continue;
        const size_t index = qmoe_input_of[projection][part];
        const OrtValue *value = NULL;
        TRY(ort->KernelContext_GetInput(context, index, &value));
        if (!value)
            return FAIL_IN(&kernel->layer, "the runtime withheld %s", qmoe_input_names[index]);
        TRY(view_weight(&kernel->layer, index, value, &tensors[part]));
    }
    return pack(&kernel->layer, projection, tensors);
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    QmoeKernel *kernel = (QmoeKernel *)base;
    for (Projection projection = FC1; projection < PROJECTIONS; projection++)
        if (needs_packing(kernel, projection)) TRY(pack_from_inputs(kernel, projection, context));
    return run_qmoe_layer(&kernel->layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    QmoeKernel *kernel = (QmoeKernel *)base;
    for (Projection projection = FC1; projection < PROJECTIONS; projection++) {
        drop_copies(kernel, projection);
        release_stack(kernel->layer.stacks[projection]);
    }
    if (kernel->layer.allocator) ort->ReleaseAllocator(kernel->layer.allocator);
    free(kernel->layer.name);
    free(kernel);
}

/* ---- Making the kernel ---- */

static OrtStatus *get_attribute(const OrtKernelInfo *info, QmoeAttribute *attribute) {
    size_t room = sizeof attribute->text;
    if (attribute->type == ORT_OP_ATTR_STRING)
        return ort->KernelInfoGetAttribute_string(info, attribute->name, attribute->text, &room);
    if (attribute->type == ORT_OP_ATTR_FLOAT)
        return ort->KernelInfoGetAttribute_float(info, attribute->name, &attribute->real);
    return ort->KernelInfoGetAttribute_int64(info, attribute->name, &attribute->integer);
}

static OrtStatus *describe(const OrtKernelInfo *info, QmoeLayer *layer) {
    QmoeSpec *spec = &layer->spec;
    start_qmoe_spec(spec);
    TRY(copy_name(info, NODE_NAME, 0, &layer->name));
    for (size_t i = 0; i < QMOE_ATTRIBUTES; i++)
        spec->attributes[i].present = succeeded(get_attribute(info, &spec->attributes[i]));
    for (size_t i = 0; i < QMOE_INPUTS; i++) {
        bool present = false;
        OrtTypeInfo *type = NULL;
        TRY(input_is_present(info, i, &present));
        if (!present) continue;
        TRY(ort->KernelInfo_GetInputTypeInfo(info, i, &type));
        OrtStatus *status = declare_qmoe_input(spec, i, type);
        ort->ReleaseTypeInfo(type);
        TRY(status);
    }
    return interpret_qmoe(spec) ? NULL : FAIL_IN(layer, "%s", spec->refusal);
}

static OrtStatus *view_own_constants(QmoeKernel *kernel, Projection projection,
                                     const OrtKernelInfo *info) {
    for (Part part = CODES; part < PARTS; part++) {
        const size_t index = qmoe_input_of[projection][part];
        const OrtValue *value = awaits(kernel, projection, part) ? own_constant(info, index) : NULL;
        if (value)
            TRY(view_weight(&kernel->layer, index, value, &kernel->tensors[projection][part]));
    }
    return NULL;
}

static OrtStatus *start(QmoeKernel *kernel, Settings *settings, const OrtKernelInfo *info) {
    QmoeLayer *layer = &kernel->layer;
    bool all_own = true;
    TRY(describe(info, layer));
    TRY(ort->KernelInfoGetAllocator(info, OrtMemTypeDefault, &layer->allocator));
    for (Projection projection = FC1; projection < PROJECTIONS; projection++) {
        TRY(view_own_constants(kernel, projection, info));
        if (awaits_any(kernel, projection))
            all_own = false;
        else if (!settings->prepacking && needs_packing(kernel, projection))
            TRY(pack(layer, projection, kernel->tensors[projection]));
    }
    layer->compute =
        choose_qmoe_mode(&layer->spec, layer->name, all_own && settings->prepacking, settings);
    return NULL;
}

OrtStatus *ORT_API_CALL create_qmoe_kernel(void *shared, const OrtKernelInfo *info,
                                           OrtKernelImpl **created) {
    Settings *settings = &((Shared *)shared)->settings;
    QmoeKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail("no memory for a kernel");
    *kernel = (QmoeKernel){.base = {.ort_version_supported = API_VERSION,
                                    .Compute = compute,
                                    .Release = release,
                                    .PrePackWeight = take_constant},
                           .layer = {.threads = settings->threads}};
    OrtStatus *status = start(kernel, settings, info);
    if (status)
        release(&kernel->base);
    else
        *created = &kernel->base;
    return status;
}
