/* The two kernels of a QDQ product, which share one layer. The DequantizeLinear packs it and never
 * asks for its output, so the runtime allocates none. The MatMul or Gemm runs it. */
#include "constants.h"
#include "kernels.h"
#include "qdq_node.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    Layer layer; /* first, since it leads back to the pair */
    QdqWeights weights;
    bool gemm;
    Constants constants;
    Entry by_weights, by_output;
    size_t kernels;
} Pair;

typedef struct {
    OrtKernelImpl base;
    Pair *pair;
} QdqKernel;

static OrtStatus *view(const Layer *layer, size_t index, const OrtValue *value, Tensor *tensor) {
    return view_qdq_constant(&((const Pair *)layer)->weights, layer, index, value, tensor);
}

static OrtStatus *pack(Layer *layer, const Tensor tensors[INPUTS]) {
    return pack_qdq_layer(&((Pair *)layer)->weights, layer, tensors);
}

static OrtStatus *ORT_API_CALL prepack(OrtKernelImpl *base, const OrtValue *value, int index,
                                       OrtAllocator *allocator,
                                       OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    Pair *pair = ((QdqKernel *)base)->pair;
    if (pair->kernels != 2) return fail("node '%s' has lost its product", pair->layer.name);
    return take_constant(&pair->constants, (size_t)index, value, taken);
}

static OrtStatus *ORT_API_CALL dequantize(OrtKernelImpl *base, OrtKernelContext *context) {
    const Pair *pair = ((QdqKernel *)base)->pair;
    if (pair->kernels != 2) return fail("node '%s' has lost its product", pair->layer.name);
    return pack_if_unpacked(&pair->constants, context);
}

static OrtStatus *ORT_API_CALL multiply(OrtKernelImpl *base, OrtKernelContext *context) {
    const Layer *layer = &((QdqKernel *)base)->pair->layer;
    if (!atomic_load(&layer->packed)) return fail("node '%s' has lost its weights", layer->name);
    return run_layer(layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    Pair *pair = ((QdqKernel *)base)->pair;
    free(base);
    if (!pair || --pair->kernels) return;
    drop_copies(&pair->constants);
    release_layer(&pair->layer);
    free(pair->by_weights.output);
    free(pair->by_output.output);
    free(pair);
}

/* Either kernel may be made first. The runtime finishes one graph's kernels before the next's, so
 * a pair of that name that still lacks a kernel is this one's. */
static OrtStatus *join(Shared *shared, const OrtKernelInfo *info, NameKind kind, size_t index,
                       Pair **joined) {
    char *name = NULL;
    OrtStatus *status = copy_name(info, kind, index, &name);
    Pair *pair = status ? NULL : (Pair *)find_product(&shared->qdq_products, name);
    if (status || (pair && pair->kernels == 1)) {
        free(name);
        TRY(status);
    } else if ((pair = malloc(sizeof *pair))) {
        *pair = (Pair){.layer = {.settings = &shared->settings},
                       .constants = {.layer = &pair->layer,
                                     .codes_input = QDQ_CODES,
                                     .view = view,
                                     .pack = pack},
                       .by_weights = {.output = name, .layer = &pair->layer},
                       .by_output = {.layer = &pair->layer}};
        enter_product(&shared->qdq_products, &pair->by_weights);
    } else {
        free(name);
        return fail("no memory for a kernel");
    }
    pair->kernels++;
    *joined = pair;
    return NULL;
}

static OrtStatus *name_layer(Layer *layer, const OrtKernelInfo *info) {
    char *name = NULL;
    OrtStatus *status = copy_name(info, NODE_NAME, 0, &name);
    if (!status) snprintf(layer->name, sizeof layer->name, "%s", name);
    free(name);
    return status;
}

static OrtStatus *input_form(const OrtKernelInfo *info, size_t index, Form *form) {
    OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    TRY(ort->KernelInfo_GetInputTypeInfo(info, index, &type));
    OrtStatus *status = ort->CastTypeInfoToTensorInfo(type, &tensor);
    if (!status) status = read_form(tensor, form);
    ort->ReleaseTypeInfo(type);
    return status;
}

/* Each kernel knows half of what packing needs. */
static OrtStatus *finish_pair(Pair *pair) {
    Layer *layer = &pair->layer;
    if (pair->kernels < 2) return NULL;
    if (qdq_refusal(&pair->weights) || qdq_n(&pair->weights) != layer->n ||
        qdq_k(&pair->weights) != layer->k)
        return fail("node '%s': its weights have changed since it was claimed", layer->name);
    plan_qdq_layer(&pair->weights, pair->gemm, layer);
    return pack_if_complete(&pair->constants);
}

static OrtStatus *start_dequantize(Shared *shared, const OrtKernelInfo *info, QdqKernel *kernel) {
    kernel->base.Compute = dequantize;
    kernel->base.PrePackWeight = prepack;
    Pair *pair = kernel->pair;
    if (pair->kernels == 1) TRY(name_layer(&pair->layer, info)); /* until the product comes */
    pair->weights.axis = attribute_or(info, "axis", DEFAULT_AXIS);
    pair->weights.block_size = attribute_or(info, "block_size", 0);
    for (size_t i = 0; i < QDQ_INPUTS; i++) {
        bool present = false;
        TRY(input_is_present(info, i, &present));
        if (present) TRY(input_form(info, i, &pair->weights.forms[i]));
    }
    return await_constants(&pair->constants, info, shared->settings.prepacking);
}

static OrtStatus *start_matmul(Shared *shared, const OrtKernelInfo *info, QdqKernel *kernel) {
    kernel->base.Compute = multiply;
    Pair *pair = kernel->pair;
    Form b;
    TRY(name_layer(&pair->layer, info));
    TRY(input_form(info, PRODUCT_B, &b));
    pair->weights.transposed = attribute_or(info, "transB", 0) != 0;
    pair->layer.k = b.shape[pair->weights.transposed];
    pair->layer.n = b.shape[!pair->weights.transposed];
    TRY(copy_name(info, OUTPUT_NAME, 0, &pair->by_output.output));
    enter_product(&shared->products, &pair->by_output);
    return NULL;
}

static OrtStatus *start_gemm(Shared *shared, const OrtKernelInfo *info, QdqKernel *kernel) {
    bool biased = false;
    TRY(start_matmul(shared, info, kernel));
    kernel->pair->gemm = true;
    TRY(input_is_present(info, PRODUCT_C, &biased));
    if (!biased) return NULL;
    Layer *layer = &kernel->pair->layer;
    const OrtValue *bias = own_constant(info, PRODUCT_C);
    return bias ? set_gemm_bias(layer, bias) : fail("node '%s' has lost its C", layer->name);
}

static OrtStatus *create(OrtStatus *(*start)(Shared *, const OrtKernelInfo *, QdqKernel *),
                         Shared *shared, const OrtKernelInfo *info, OrtKernelImpl **created) {
    QdqKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail("no memory for a kernel");
    *kernel = (QdqKernel){.base = {.ort_version_supported = API_VERSION, .Release = release}};
    OrtStatus *status = start == start_dequantize
                            ? join(shared, info, OUTPUT_NAME, 0, &kernel->pair)
                            : join(shared, info, INPUT_NAME, PRODUCT_B, &kernel->pair);
    if (kernel->pair) status = start(shared, info, kernel);
    if (kernel->pair && !status) status = finish_pair(kernel->pair);
    if (status)
        release(&kernel->base);
    else
        *created = &kernel->base;
    return status;
}

OrtStatus *ORT_API_CALL create_dequantize_kernel(void *shared, const OrtKernelInfo *info,
                                                 OrtKernelImpl **created) {
    return create(start_dequantize, shared, info, created);
}

OrtStatus *ORT_API_CALL create_matmul_kernel(void *shared, const OrtKernelInfo *info,
                                             OrtKernelImpl **created) {
    return create(start_matmul, shared, info, created);
}

OrtStatus *ORT_API_CALL create_gemm_kernel(void *shared, const OrtKernelInfo *info,
                                           OrtKernelImpl **created) {
    return create(start_gemm, shared, info, created);
}
