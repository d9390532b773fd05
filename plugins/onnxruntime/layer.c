#include "layer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FP32_LEVEL = 1, INT8_LEVEL = 4, MAX_RANK = 64 };

struct Packed {
    lowgemm_weights *weights;
    float *bias;
    lowgemm_compute compute;
};

#define FAIL_IN(layer, format, ...) fail("node '%s': " format, (layer)->name, __VA_ARGS__)

static OrtStatus *checked(const Layer *layer, lowgemm_status status) {
    return status ? FAIL_IN(layer, "%s", lowgemm_last_error()) : NULL;
}

/* Packing checks only lengths. A transposed tensor has the right one, and an empty one would pass
 * for an absent one. AddInitializer may have brought any type and shape. */
OrtStatus *view_constant(const Layer *layer, size_t index, const OrtValue *value, Tensor *tensor) {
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

static OrtStatus *copy_bias(const Layer *layer, const Tensor *bias, float **copy) {
    size_t n = (size_t)layer->n, size = element_bytes(bias->type);
    if (bias->bytes != n * size)
        return FAIL_IN(layer, "bias: expected %zu values, got %zu", n, bias->bytes / size);
    *copy = malloc(n * sizeof **copy);
    if (!*copy) return FAIL_IN(layer, "no memory for %zu bias values", n);
    for (size_t i = 0; i < n; i++)
        (*copy)[i] = widen((const unsigned char *)bias->data + i * size, bias->type);
    return NULL;
}

OrtStatus *set_addend(Layer *layer, const OrtValue *value) {
    Tensor addend = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(view_tensor(value, &addend, &shape, &rank));
    if (rank != 1 || shape[0] != layer->n || !suits_input(INPUT_BIAS, addend.type))
        return FAIL_IN(layer,
                       "its Add: expected a vector of N = %" PRId64 " floats, as in the model; "
                       "set fold_add=0 to add another shape",
                       layer->n);
    return copy_bias(layer, &addend, &layer->addend);
}

OrtStatus *set_gemm_bias(Layer *layer, const OrtValue *value) {
    Tensor bias = {0};
    TRY(view_constant(layer, INPUT_BIAS, value, &bias));
    return copy_bias(layer, &bias, &layer->addend);
}

static void suggest_faster_modes(const Layer *layer) {
    Settings *settings = layer->settings;
    if (layer->level == FP32_LEVEL || !atomic_exchange(&settings->suggest_compute, false)) return;
    say(&settings->log, ORT_LOGGING_LEVEL_WARNING,
        "products such as '%s' run in fp32, as they do in the runtime without accuracy_level 4; "
        "compute=\"int8\" or \"int16\" would be faster, and compute=\"fp32\" silences this",
        layer->name);
}

static lowgemm_compute choose_compute(const Layer *layer, const lowgemm_weights *weights) {
    Settings *settings = layer->settings;
    lowgemm_compute usual =
        layer->level == INT8_LEVEL ? LOWGEMM_COMPUTE_INT8 : LOWGEMM_COMPUTE_FP32;
    lowgemm_compute chosen = settings->override ? settings->compute : usual;
    lowgemm_input x = {.struct_size = sizeof x, .rows = 1, .compute = chosen};
    lowgemm_stages stages = {.struct_size = sizeof stages};
    if (settings->override && lowgemm_plan(weights, &x, 1, &stages)) {
        bool warn = atomic_exchange(&settings->warn_of_refusal, false); /* once is enough */
        say(&settings->log, warn ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO,
            "node '%s' keeps %s, not %s: %s", layer->name, compute_name(usual),
            compute_name(chosen), lowgemm_last_error());
        return usual;
    }
    say(&settings->log, ORT_LOGGING_LEVEL_VERBOSE, "node '%s' runs in %s", layer->name,
        compute_name(chosen));
    return chosen;
}

void start_layer(Layer *layer, const char *name, const int64_t attributes[ATTRIBUTES],
                 Settings *settings) {
    snprintf(layer->name, sizeof layer->name, "%s", name);
    layer->settings = settings;
    layer->n = attributes[ATTR_N];
    layer->k = attributes[ATTR_K];
    layer->bits = attributes[ATTR_BITS];
    layer->block_size = attributes[ATTR_BLOCK_SIZE];
    layer->level = attributes[ATTR_LEVEL];
}

static OrtStatus *pack(const Layer *layer, const Tensor tensors[INPUTS], Packed *packed) {
    lowgemm_nbits source = {
        .struct_size = sizeof source,
        .n = (size_t)layer->n,
        .k = (size_t)layer->k,
        .bits = (size_t)layer->bits,
        .block_size = (size_t)layer->block_size,
        .codes = tensors[INPUT_B].data,
        .codes_bytes = tensors[INPUT_B].bytes,
        .scales = tensors[INPUT_SCALES].data,
        .scales_bytes = tensors[INPUT_SCALES].bytes,
        .scale_type = tensors[INPUT_SCALES].type,
        .zero_points = tensors[INPUT_ZERO_POINTS].data,
        .zero_points_bytes = tensors[INPUT_ZERO_POINTS].bytes,
        .zero_point_type = tensors[INPUT_ZERO_POINTS].type,
    };
    /* Not into the runtime's allocator: that gives no huge pages, which slows decoding, and its
     * arena grows by doubling. */
    TRY(checked(layer, lowgemm_from_nbits(&source, &packed->weights)));
    packed->compute = choose_compute(layer, packed->weights);
    if (packed->compute == LOWGEMM_COMPUTE_FP32) suggest_faster_modes(layer);
    return tensors[INPUT_BIAS].data ? copy_bias(layer, &tensors[INPUT_BIAS], &packed->bias) : NULL;
}

static void release_packed(Packed *packed) {
    if (!packed) return;
    lowgemm_free(packed->weights);
    free(packed->bias);
    free(packed);
}

OrtStatus *pack_layer(Layer *layer, const Tensor tensors[INPUTS]) {
    Packed *packed = calloc(1, sizeof *packed), *none = NULL;
    if (!packed) return fail("no memory for a node");
    OrtStatus *status = pack(layer, tensors, packed);
    if (status || !atomic_compare_exchange_strong(&layer->packed, &none, packed))
        release_packed(packed);
    return status;
}

void release_layer(Layer *layer) {
    release_packed(layer->packed);
    free(layer->addend);
}

/* ---- Multiplying ---- */

typedef struct {
    const Layer *layer;
    const lowgemm_weights *weights;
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
    finish_part(p, lowgemm_prepare(p->weights, &p->x, p->scratch, p->stages.scratch_bytes, part,
                                   p->stages.prepare_parts));
}

static void multiply_part(void *argument, size_t part) {
    Product *p = argument;
    finish_part(p, lowgemm_multiply(p->weights, p->scratch, p->stages.scratch_bytes, &p->y, part,
                                    p->stages.multiply_parts));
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
    const Packed *packed = layer->packed;
    Product product = {
        .layer = layer,
        .weights = packed->weights,
        .x = {.struct_size = sizeof product.x, .compute = packed->compute},
        .y = {.struct_size = sizeof product.y,
              .bias = layer->addend ? layer->addend : packed->bias},
        .stages = {.struct_size = sizeof product.stages},
        .failed = ATOMIC_FLAG_INIT,
    };
    TRY(bind(&product, context));
    if (!product.x.rows) return NULL;
    TRY(checked(layer, lowgemm_plan(packed->weights, &product.x, layer->settings->threads,
                                    &product.stages)));
    product.scratch = malloc(product.stages.scratch_bytes);
    if (!product.scratch)
        return FAIL_IN(layer, "no memory for %zu bytes of scratch", product.stages.scratch_bytes);
    OrtStatus *status = run_stages(&product, context);
    free(product.scratch);
    return status;
}
