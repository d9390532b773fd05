#include "layer.h"

#include "numbers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { FP32_LEVEL = 1, INT8_LEVEL = 4 };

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

static OrtStatus *copy_bias(const Layer *layer, const Tensor *bias, float **copy) {
    size_t n = (size_t)layer->n, size = size_of_type(bias->type);
    if (bias->bytes != n * size)
        return FAIL_IN(layer, "bias: expected %zu values, got %zu", n, bias->bytes / size);
    *copy = malloc(n * sizeof **copy);
    if (!*copy) return FAIL_IN(layer, "no memory for %zu bias values", n);
    for (size_t i = 0; i < n; i++) (*copy)[i] = load_number(bias->data, i, bias->type);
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
    TRY(checked_in(layer, lowgemm_from_nbits(&source, &packed->weights)));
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
