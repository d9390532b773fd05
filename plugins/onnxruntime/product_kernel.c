/* A MatMulNBits node. It packs as soon as it has all its constants. */
#include "constants.h"
#include "kernels.h"

#include <stdlib.h>

typedef struct {
    OrtKernelImpl base;
    Layer layer;
    Entry entry;
    Constants constants;
} ProductKernel;

static OrtStatus *ORT_API_CALL prepack(OrtKernelImpl *base, const OrtValue *value, int index,
                                       OrtAllocator *allocator,
                                       OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    return take_constant(&((ProductKernel *)base)->constants, (size_t)index, value, taken);
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    ProductKernel *kernel = (ProductKernel *)base;
    TRY(pack_if_unpacked(&kernel->constants, context));
    return run_layer(&kernel->layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    ProductKernel *kernel = (ProductKernel *)base;
    drop_copies(&kernel->constants);
    release_layer(&kernel->layer);
    free(kernel->entry.output);
    free(kernel);
}

static OrtStatus *describe(const OrtKernelInfo *info, Settings *settings, Layer *layer) {
    int64_t attributes[ATTRIBUTES];
    for (size_t i = 0; i < ATTRIBUTES; i++)
        attributes[i] = attribute_or(info, known_attributes[i].name, known_attributes[i].fallback);
    char *name = NULL;
    OrtStatus *status = copy_name(info, NODE_NAME, 0, &name);
    if (!status) start_layer(layer, name, attributes, settings);
    free(name);
    return status;
}

static OrtStatus *start(ProductKernel *kernel, Shared *shared, const OrtKernelInfo *info) {
    TRY(describe(info, &shared->settings, &kernel->layer));
    TRY(await_constants(&kernel->constants, info, shared->settings.prepacking));
    TRY(pack_if_complete(&kernel->constants));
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
                                       .PrePackWeight = prepack},
                              .entry = {.layer = &kernel->layer},
                              .constants = {.layer = &kernel->layer,
                                            .codes_input = INPUT_B,
                                            .view = view_constant,
                                            .pack = pack_layer}};
    OrtStatus *status = start(kernel, shared, info);
    if (status)
        release(&kernel->base);
    else
        *created = &kernel->base;
    return status;
}
