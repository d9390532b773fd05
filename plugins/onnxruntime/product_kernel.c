/* A MatMulNBits node. It packs as soon as it has all its constants, which come in three ways:
 * - Prepacking offers them one by one, and may free each on return, so all but the last are copied.
 * - With prepacking off, those of the node's own graph can be read when the kernel is made.
 * - Those of an outer graph are inputs of the first run, if prepacking is off or does not reach
 *   them: it looks only one graph up. */
#include "heap.h"
#include "kernels.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    OrtKernelImpl base;
    Layer layer;
    Entry entry;
    bool awaited[INPUTS];
    Tensor tensors[INPUTS];
    void *copies[INPUTS];
} ProductKernel;

static bool awaits_any(const ProductKernel *kernel) {
    for (size_t i = 0; i < INPUTS; i++)
        if (kernel->awaited[i]) return true;
    return false;
}

static void drop_copies(ProductKernel *kernel) {
    for (size_t i = 0; i < INPUTS; i++) {
        free(kernel->copies[i]);
        kernel->copies[i] = NULL;
    }
}

static OrtStatus *receive(ProductKernel *kernel, size_t index, const OrtValue *value) {
    TRY(view_constant(&kernel->layer, index, value, &kernel->tensors[index]));
    kernel->awaited[index] = false;
    if (awaits_any(kernel)) return NULL;
    OrtStatus *status = pack_layer(&kernel->layer, kernel->tensors);
    drop_copies(kernel);
    return status;
}

static OrtStatus *ORT_API_CALL take_constant(OrtKernelImpl *base, const OrtValue *value, int index,
                                             OrtAllocator *allocator,
                                             OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    ProductKernel *kernel = (ProductKernel *)base;
    *taken = kernel->awaited[index];
    if (!*taken) return NULL;
    TRY(receive(kernel, (size_t)index, value));
    Tensor *tensor = &kernel->tensors[index];
    if (index == INPUT_B) trim_heap(tensor->bytes);
    if (!awaits_any(kernel)) return NULL;

    kernel->copies[index] = malloc(tensor->bytes);
    if (!kernel->copies[index]) return fail("no memory for %zu bytes of weights", tensor->bytes);
    tensor->data = memcpy(kernel->copies[index], tensor->data, tensor->bytes);
    return NULL;
}

/* First runs may overlap, so this changes nothing of the kernel but through pack_layer. */
static OrtStatus *pack_from_inputs(ProductKernel *kernel, const OrtKernelContext *context) {
    Tensor tensors[INPUTS];
    memcpy(tensors, kernel->tensors, sizeof tensors);
    for (size_t i = 0; i < INPUTS; i++) {
        if (!kernel->awaited[i]) continue;
        const OrtValue *value = NULL;
        TRY(ort->KernelContext_GetInput(context, i, &value));
        if (!value) return fail("node '%s': the runtime withheld a weight", kernel->layer.name);
        TRY(view_constant(&kernel->layer, i, value, &tensors[i]));
    }
    return pack_layer(&kernel->layer, tensors);
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    ProductKernel *kernel = (ProductKernel *)base;
    if (!atomic_load(&kernel->layer.packed)) TRY(pack_from_inputs(kernel, context));
    return run_layer(&kernel->layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    ProductKernel *kernel = (ProductKernel *)base;
    drop_copies(kernel);
    release_layer(&kernel->layer);
    free(kernel->entry.output);
    free(kernel);
}

static OrtStatus *describe(const OrtKernelInfo *info, Settings *settings, Layer *layer) {
    int64_t attributes[ATTRIBUTES];
    for (size_t i = 0; i < ATTRIBUTES; i++) {
        const Attribute *known = &known_attributes[i];
        if (!succeeded(ort->KernelInfoGetAttribute_int64(info, known->name, &attributes[i])))
            attributes[i] = known->fallback;
    }
    char *name = NULL;
    OrtStatus *status = copy_name(info, NODE_NAME, 0, &name);
    if (!status) start_layer(layer, name, attributes, settings);
    free(name);
    return status;
}

static OrtStatus *start(ProductKernel *kernel, Shared *shared, const OrtKernelInfo *info) {
    size_t inputs = 0;
    TRY(describe(info, &shared->settings, &kernel->layer));
    TRY(ort->KernelInfo_GetInputCount(info, &inputs));
    for (size_t i = INPUT_B; i < inputs; i++) {
        size_t name_bytes = 0;
        TRY(ort->KernelInfo_GetInputName(info, i, NULL, &name_bytes));
        kernel->awaited[i] = name_bytes > sizeof ""; /* an absent input has an empty name */
    }
    for (size_t i = INPUT_B; i < inputs && !shared->settings.prepacking; i++) {
        const OrtValue *value = kernel->awaited[i] ? own_constant(info, i) : NULL;
        if (value) TRY(receive(kernel, i, value));
    }
    TRY(copy_name(info, OUTPUT_NAME, 0, &kernel->entry.output));
    enter_product(&shared->products, &kernel->entry);
    return NULL;
}

OrtStatus *ORT_API_CALL create_product_kernel(void *shared, const OrtKernelInfo *info,
                                              OrtKernelImpl **created) {
    ProductKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail("no memory for a kernel");
    *kernel = (ProductKernel){.base = {.ort_version_supported = API_VERSION,
                                       .Compute = compute,
                                       .Release = release,
                                       .PrePackWeight = take_constant},
                              .entry = {.layer = &kernel->layer}};
    OrtStatus *status = start(kernel, shared, info);
    if (status)
        release(&kernel->base);
    else
        *created = &kernel->base;
    return status;
}
