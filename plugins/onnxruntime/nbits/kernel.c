/* A MatMulNBits node's kernel. */
#include "nbits/directory.h"
#include "nbits/node.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    OrtKernelImpl base;
    Layer layer;
    Entry entry;
} ProductKernel;

static const size_t inputs[PARTS] = {INPUT_B, INPUT_SCALES, INPUT_ZERO_POINTS, INPUT_BIAS};

/* Packing checks only lengths. A transposed tensor has the right one, and an empty one would pass
 * for an absent one. AddInitializer may have brought any type and shape. */
static OrtStatus *view(const Constants *constants, Part part, const OrtValue *value,
                       Tensor *tensor) {
    const Layer *layer = (const Layer *)constants;
    const size_t index = inputs[part];
    const int64_t *shape = NULL;
    size_t rank = 0, long_axes = 0;
    int64_t rows = 0;
    TRY(view_tensor(value, tensor, &shape, &rank));
    if (!tensor->bytes) return FAIL_IN(layer, "%s: the tensor is empty", input_names[index]);
    if (!suits_input(index, tensor->type))
        return FAIL_IN(layer, "%s: the tensor has the wrong type", input_names[index]);
    for (size_t i = 0; i < rank; i++)
        if (shape[i] > 1 && !long_axes++) rows = shape[i];
    if (long_axes <= 1 || rows == layer->n || layer->n == 1) return NULL;
    return FAIL_IN(layer, "%s: expected a flat tensor or N = %" PRId64 " rows, got %" PRId64,
                   input_names[index], layer->n, rows);
}

static OrtStatus *pack(const Constants *constants, const Tensor tensors[PARTS], Packed *packed) {
    const Layer *layer = (const Layer *)constants;
    const lowgemm_nbits nbits = {
        .struct_size = sizeof nbits,
        .n = (size_t)layer->n,
        .k = (size_t)layer->k,
        .bits = (size_t)layer->bits,
        .block_size = (size_t)layer->block_size,
        .codes = tensors[CODES].data,
        .codes_bytes = tensors[CODES].bytes,
        .scales = tensors[SCALES].data,
        .scales_bytes = tensors[SCALES].bytes,
        .scale_type = tensors[SCALES].type,
        .zero_points = tensors[ZERO_POINTS].data,
        .zero_points_bytes = tensors[ZERO_POINTS].bytes,
        .zero_point_type = tensors[ZERO_POINTS].type,
    };
    TRY(pack_layer(layer, &(lowgemm_source){.struct_size = sizeof(lowgemm_source), .nbits = &nbits},
                   packed));
    return tensors[BIASES].data ? widen_bias(constants, &tensors[BIASES], nbits.n, &packed->bias)
                                : NULL;
}

static OrtStatus *ORT_API_CALL prepack(OrtKernelImpl *base, const OrtValue *value, int index,
                                       OrtAllocator *allocator,
                                       OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    return take_constant(&((ProductKernel *)base)->layer.constants, index, value, taken);
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    ProductKernel *kernel = (ProductKernel *)base;
    TRY(pack_if_unpacked(&kernel->layer.constants, context));
    return run_layer(&kernel->layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    ProductKernel *kernel = (ProductKernel *)base;
    release_layer(&kernel->layer);
    free(kernel->entry.output);
    free(kernel);
}

static OrtStatus *start(ProductKernel *kernel, Shared *shared, const OrtKernelInfo *info) {
    Layer *layer = &kernel->layer;
    NbitsNode node = default_nbits_node;
    get_attributes(info, node.attributes, ATTRIBUTES);
    *layer =
        (Layer){.constants = {.name = layer->name, .inputs = inputs, .view = view, .pack = pack},
                .settings = &shared->settings,
                .n = node.attributes[ATTR_N].integer,
                .k = node.attributes[ATTR_K].integer,
                .bits = node.attributes[ATTR_BITS].integer,
                .block_size = node.attributes[ATTR_BLOCK_SIZE].integer,
                .level = node.attributes[ATTR_LEVEL].integer};
    TRY(get_node_name(info, layer->name));
    TRY(await_constants(&layer->constants, info));
    if (!shared->settings.prepacking) TRY(pack_if_complete(&layer->constants));
    TRY(copy_name(info, OUTPUT_NAME, 0, &kernel->entry.output));
    enter_product(&shared->products, &kernel->entry);
    return NULL;
}

OrtStatus *ORT_API_CALL create_nbits_kernel(void *shared, const OrtKernelInfo *info,
                                            OrtKernelImpl **created) {
    ProductKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail("no memory for a kernel");
    *kernel = (ProductKernel){.base = {.ort_version_supported = API_VERSION,
                                       .Compute = compute,
                                       .Release = release,
                                       .PrePackWeight = prepack},
                              .entry = {.layer = &kernel->layer}};
    OrtStatus *status = start(kernel, shared, info);
    if (status)
        release(&kernel->base);
    else
        *created = &kernel->base;
    return status;
}
