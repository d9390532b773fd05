#include "layer.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INT8_LEVEL = 4, MAX_RANK = 64 };

#define FAIL_IN(layer, format, ...) fail("node '%s': " format, (layer)->name, __VA_ARGS__)

static OrtStatus *checked(const Layer *layer, lowgemm_status status) {
    return status ? FAIL_IN(layer, "%s", lowgemm_last_error()) : NULL;
}

static OrtStatus *view_tensor(const OrtValue *value, Tensor *tensor, const int64_t **shape,
                              size_t *rank) {
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    TRY(ort->GetTensorElementTypeAndShapeDataReference(value, &element, shape, rank));
    if (!to_lowgemm_type(element, &tensor->type))
        return fail("a tensor has the unexpected ONNX type %d", (int)element);
    TRY(ort->GetTensorSizeInBytes(value, &tensor->bytes));
    return ort->GetTensorData(value, &tensor->data);
}

/* Packing checks only lengths. A transposed tensor has the right one, and an empty one would pass
 * for an absent one. */
OrtStatus *view_constant(const Layer *layer, size_t index, const OrtValue *value, Tensor *tensor) {
    const int64_t *shape = NULL;
    size_t rank = 0, long_axes = 0;
    int64_t rows = 0;
    TRY(view_tensor(value, tensor, &shape, &rank));
    if (!tensor->bytes) return FAIL_IN(layer, "%s: the tensor is empty", input_names[index]);
    for (size_t i = 0; i < rank; i++)
        if (shape[i] > 1 && !long_axes++) rows = shape[i];
    if (long_axes <= 1 || rows == layer->n || layer->n == 1) return NULL;
    return FAIL_IN(layer, "%s: expected a flat tensor or N = %" PRId64 " rows, got %" PRId64,
                   input_names[index], layer->n, rows);
}

/* ---- Packing ---- */

static size_t element_bytes(lowgemm_type type) {
    return type == LOWGEMM_F32 ? sizeof(float) : sizeof(uint16_t);
}

static float from_f16(uint16_t half) {
    int exponent = half >> 10 & 31;
    float fraction = (float)(half & 1023), value = 0;
    if (exponent == 31)
        value = fraction > 0 ? NAN : INFINITY;
    else
        value = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    return half >> 15 ? -value : value;
}

static float widen(const unsigned char *element, lowgemm_type type) {
    uint16_t half = 0;
    memcpy(&half, element, sizeof half);
    if (type == LOWGEMM_F16) return from_f16(half);
    uint32_t bits = (uint32_t)half << 16;
    if (type == LOWGEMM_F32) memcpy(&bits, element, sizeof bits);
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static OrtStatus *copy_bias(Layer *layer, const Tensor *bias) {
    size_t n = (size_t)layer->n, size = element_bytes(bias->type);
    if (bias->bytes != n * size)
        return FAIL_IN(layer, "bias: expected %zu values, got %zu", n, bias->bytes / size);
    layer->bias = malloc(n * sizeof *layer->bias);
    if (!layer->bias) return FAIL_IN(layer, "no memory for %zu bias values", n);
    for (size_t i = 0; i < n; i++)
        layer->bias[i] = widen((const unsigned char *)bias->data + i * size, bias->type);
    return NULL;
}

static void choose_compute(Layer *layer, Settings *settings, int64_t level) {
    layer->compute = level == INT8_LEVEL ? LOWGEMM_COMPUTE_INT8 : LOWGEMM_COMPUTE_FP32;
    lowgemm_input x = {.struct_size = sizeof x, .rows = 1, .compute = settings->compute};
    lowgemm_stages stages = {.struct_size = sizeof stages};
    if (settings->override && lowgemm_plan(layer->weights, &x, 1, &stages)) {
        say(&settings->log, settings->refusal_level, "node '%s' keeps %s, not %s: %s", layer->name,
            compute_name(layer->compute), compute_name(x.compute), lowgemm_last_error());
        settings->refusal_level = ORT_LOGGING_LEVEL_INFO; /* one warning is enough */
        return;
    }
    if (settings->override) layer->compute = settings->compute;
    say(&settings->log, ORT_LOGGING_LEVEL_VERBOSE, "node '%s' runs in %s", layer->name,
        compute_name(layer->compute));
}

void start_layer(Layer *layer, const char *name, const int64_t attributes[ATTRIBUTES]) {
    snprintf(layer->name, sizeof layer->name, "%s", name);
    layer->n = attributes[ATTR_N];
    layer->k = attributes[ATTR_K];
}

OrtStatus *pack_layer(Layer *layer, Settings *settings, const int64_t attributes[ATTRIBUTES],
                      const Tensor tensors[INPUTS]) {
    layer->threads = settings->threads;
    lowgemm_nbits source = {
        .struct_size = sizeof source,
        .n = (size_t)layer->n,
        .k = (size_t)layer->k,
        .bits = (size_t)attributes[ATTR_BITS],
        .block_size = (size_t)attributes[ATTR_BLOCK_SIZE],
        .codes = tensors[INPUT_B].data,
        .codes_bytes = tensors[INPUT_B].bytes,
        .scales = tensors[INPUT_SCALES].data,
        .scales_bytes = tensors[INPUT_SCALES].bytes,
        .scale_type = tensors[INPUT_SCALES].type,
        .zero_points = tensors[INPUT_ZERO_POINTS].data,
        .zero_points_bytes = tensors[INPUT_ZERO_POINTS].bytes,
        .zero_point_type = tensors[INPUT_ZERO_POINTS].type,
    };
    TRY(checked(layer, lowgemm_from_nbits(&source, &layer->weights)));
    choose_compute(layer, settings, attributes[ATTR_LEVEL]);
    return tensors[INPUT_BIAS].data ? copy_bias(layer, &tensors[INPUT_BIAS]) : NULL;
}

void release_layer(Layer *layer) {
    lowgemm_free(layer->weights);
    free(layer->bias);
}

/* ---- Multiplying ---- */

typedef struct {
    const Layer *layer;
    lowgemm_input x;
    lowgemm_output y;
    lowgemm_stages stages;
    void *scratch;
    atomic_flag failed;
    OrtStatus *failure; /* the first; made by its worker, since messages are per thread */
} Product;

static void finish_part(Product *product, lowgemm_status status) {
    if (status && !atomic_flag_test_and_set(&product->failed))
        product->failure = checked(product->layer, status);
}

static void prepare_part(void *argument, size_t part) {
    Product *p = argument;
    finish_part(p, lowgemm_prepare(p->layer->weights, &p->x, p->scratch, p->stages.scratch_bytes,
                                   part, p->stages.prepare_parts));
}

static void multiply_part(void *argument, size_t part) {
    Product *p = argument;
    finish_part(p, lowgemm_multiply(p->layer->weights, p->scratch, p->stages.scratch_bytes, &p->y,
                                    part, p->stages.multiply_parts));
}

/* With no batch count, the runtime hands the parts out dynamically. */
static OrtStatus *run_stages(Product *p, const OrtKernelContext *context) {
    TRY(ort->KernelContext_ParallelFor(context, prepare_part, p->stages.prepare_parts, 0, p));
    TRY(p->failure);
    TRY(ort->KernelContext_ParallelFor(context, multiply_part, p->stages.multiply_parts, 0, p));
    return p->failure;
}

/* Points x at the input [..., K] and y at a new output [..., N]. */
static OrtStatus *bind(Product *product, OrtKernelContext *context) {
    const Layer *layer = product->layer;
    const OrtValue *input = NULL;
    Tensor a = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(ort->KernelContext_GetInput(context, INPUT_A, &input));
    TRY(view_tensor(input, &a, &shape, &rank));
    if (rank < 1 || rank > MAX_RANK)
        return FAIL_IN(layer, "A: expected 1 to %d dimensions, got %zu", MAX_RANK, rank);
    if (shape[rank - 1] != layer->k)
        return FAIL_IN(layer, "A: expected a last dimension of %" PRId64 ", got %" PRId64, layer->k,
                       shape[rank - 1]);
    product->x.data = a.data;
    product->x.rows = a.bytes / element_bytes(a.type) / (size_t)layer->k;
    product->x.type = product->y.type = a.type;

    OrtValue *output = NULL;
    int64_t output_shape[MAX_RANK];
    memcpy(output_shape, shape, rank * sizeof *shape);
    output_shape[rank - 1] = layer->n;
    TRY(ort->KernelContext_GetOutput(context, 0, output_shape, rank, &output));
    return ort->GetTensorMutableData(output, &product->y.data);
}

OrtStatus *run_layer(const Layer *layer, OrtKernelContext *context) {
    Product product = {
        .layer = layer,
        .x = {.struct_size = sizeof product.x, .compute = layer->compute},
        .y = {.struct_size = sizeof product.y, .bias = layer->bias},
        .stages = {.struct_size = sizeof product.stages},
        .failed = ATOMIC_FLAG_INIT,
    };
    TRY(bind(&product, context));
    if (!product.x.rows) return NULL;
    TRY(checked(layer, lowgemm_plan(layer->weights, &product.x, layer->threads, &product.stages)));
    product.scratch = malloc(product.stages.scratch_bytes);
    if (!product.scratch)
        return FAIL_IN(layer, "no memory for %zu bytes of scratch", product.stages.scratch_bytes);
    OrtStatus *status = run_stages(&product, context);
    free(product.scratch);
    return status;
}
