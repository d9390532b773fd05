/* The two kernels of a QDQ product, which share one layer. The DequantizeLinear packs it and never
 * asks for its output, so the runtime allocates none. The MatMul or Gemm runs it. */
#include "nbits/directory.h"
#include "qdq/node.h"

#include <stdlib.h>

typedef struct {
    Layer layer; /* first, since it leads back to the pair */
    QdqWeights weights;
    bool gemm;
    Entry by_weights, by_output;
    size_t kernels;
} Pair;

typedef struct {
    OrtKernelImpl base;
    Pair *pair;
} QdqKernel;

static const size_t inputs[PARTS] = {CODES, SCALES, ZERO_POINTS, SIZE_MAX};

static OrtStatus *view(const Constants *constants, Part part, const OrtValue *value,
                       Tensor *tensor) {
    const Form *form = &((const Pair *)constants)->weights.forms[part];
    return view_as_declared(constants->name, qdq_input_names[part], form, value, tensor);
}

static OrtStatus *pack(const Constants *constants, const Tensor tensors[PARTS], Packed *packed) {
    const Pair *pair = (const Pair *)constants;
    return pack_qdq_layer(&pair->weights, &pair->layer, tensors, packed);
}

static OrtStatus *ORT_API_CALL prepack(OrtKernelImpl *base, const OrtValue *value, int index,
                                       OrtAllocator *allocator,
                                       OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    Pair *pair = ((QdqKernel *)base)->pair;
    if (pair->kernels != 2) return fail("node '%s' has lost its product", pair->layer.name);
    return take_constant(&pair->layer.constants, index, value, taken);
}

static OrtStatus *ORT_API_CALL dequantize(OrtKernelImpl *base, OrtKernelContext *context) {
    Pair *pair = ((QdqKernel *)base)->pair;
    if (pair->kernels != 2) return fail("node '%s' has lost its product", pair->layer.name);
    return pack_if_unpacked(&pair->layer.constants, context);
}

static OrtStatus *ORT_API_CALL multiply(OrtKernelImpl *base, OrtKernelContext *context) {
    const Layer *layer = &((QdqKernel *)base)->pair->layer;
    if (!atomic_load(&layer->constants.packed))
        return fail("node '%s' has lost its weights", layer->name);
    return run_layer(layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    Pair *pair = ((QdqKernel *)base)->pair;
    free(base);
    if (!pair || --pair->kernels) return;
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
        *pair = (Pair){.layer = {.constants = {.name = pair->layer.name,
                                               .inputs = inputs,
                                               .view = view,
                                               .pack = pack},
                                 .settings = &shared->settings},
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

/* Each kernel knows half of what packing needs. */
static OrtStatus *finish_pair(Pair *pair) {
    Layer *layer = &pair->layer;
    if (pair->kernels < 2) return NULL;
    if (qdq_refusal(&pair->weights) || qdq_n(&pair->weights) != layer->n ||
        qdq_k(&pair->weights) != layer->k)
        return fail("node '%s': its weights have changed since it was claimed", layer->name);
    plan_qdq_layer(&pair->weights, pair->gemm, layer);
    return layer->settings->prepacking ? NULL : pack_if_complete(&layer->constants);
}

static OrtStatus *start_dequantize(Shared *shared, const OrtKernelInfo *info, QdqKernel *kernel) {
    (void)shared;
    kernel->base.Compute = dequantize;
    kernel->base.PrePackWeight = prepack;
    Pair *pair = kernel->pair;
    if (pair->kernels == 1)
        TRY(get_node_name(info, pair->layer.name)); /* until the product comes */
    QdqNode node = default_qdq_node;
    get_attributes(info, node.attributes, QDQ_ATTRIBUTES);
    pair->weights.axis = node.attributes[AXIS].integer;
    pair->weights.block_size = node.attributes[BLOCK_SIZE].integer;
    for (size_t i = 0; i < QDQ_INPUTS; i++) TRY(get_input_form(info, i, &pair->weights.forms[i]));
    return await_constants(&pair->layer.constants, info);
}

static OrtStatus *start_matmul(Shared *shared, const OrtKernelInfo *info, QdqKernel *kernel) {
    kernel->base.Compute = multiply;
    Pair *pair = kernel->pair;
    Form b;
    TRY(get_node_name(info, pair->layer.name));
    TRY(get_input_form(info, PRODUCT_B, &b));
    Attribute transposed = default_qdq_node.attributes[TRANS_B];
    get_attributes(info, &transposed, 1);
    pair->weights.transposed = transposed.integer != 0;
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
    if (!bias) return fail("node '%s' has lost its C", layer->name);
    Tensor tensor = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(view_tensor(bias, &tensor, &shape, &rank));
    return widen_bias(&layer->constants, &tensor, (size_t)layer->n, &layer->addend);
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
