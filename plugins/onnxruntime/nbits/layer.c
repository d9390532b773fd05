#include "nbits/layer.h"

#include "host/threads.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FP32_LEVEL = 1, INT8_LEVEL = 4, MAX_RANK = 64 };

OrtStatus *set_addend(Layer *layer, const OrtValue *value) {
    Tensor addend = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(view_tensor(value, &addend, &shape, &rank));
    if (rank != 1 || shape[0] != layer->n || addend.type == LOWGEMM_PACKED)
        return FAIL_IN(layer,
                       "its Add: expected a vector of N = %" PRId64 " floats, as in the model; "
                       "set fold_add=0 to add another shape",
                       layer->n);
    return widen_bias(&layer->constants, &addend, (size_t)layer->n, &layer->addend);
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

OrtStatus *pack_layer(const Layer *layer, const lowgemm_source *source, Packed *packed) {
    const lowgemm_executor this_thread = on_own_threads(1);
    TRY(CHECKED_IN(layer, lowgemm_pack_on(source, &this_thread, &packed->weights)));
    packed->compute = choose_compute(layer, packed->weights);
    if (packed->compute == LOWGEMM_COMPUTE_FP32) suggest_faster_modes(layer);
    return NULL;
}

/* Points x at the input [..., K] and y at a new output [..., N]. */
static OrtStatus *bind(const Layer *layer, OrtKernelContext *context, lowgemm_input *x,
                       lowgemm_output *y) {
    const OrtValue *input = NULL;
    Tensor a = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(ort->KernelContext_GetInput(context, 0, &input));
    TRY(view_tensor(input, &a, &shape, &rank));
    if (rank < 1 || rank > MAX_RANK)
        return FAIL_IN(layer, "A: expected 1 to %d dimensions, got %zu", MAX_RANK, rank);
    if (shape[rank - 1] != layer->k)
        return FAIL_IN(layer, "A: expected a last dimension of %" PRId64 ", got %" PRId64, layer->k,
                       shape[rank - 1]);
    x->data = a.data;
    x->rows = a.bytes / float_bytes(a.type) / (size_t)layer->k;
    x->type = y->type = a.type;

    OrtValue *output = NULL;
    int64_t output_shape[MAX_RANK];
    memcpy(output_shape, shape, rank * sizeof *shape);
    output_shape[rank - 1] = layer->n;
    TRY(ort->KernelContext_GetOutput(context, 0, output_shape, rank, &output));
    return ort->GetTensorMutableData(output, &y->data);
}

OrtStatus *run_layer(const Layer *layer, OrtKernelContext *context) {
    const Packed *packed = layer->constants.packed;
    lowgemm_input x = {.struct_size = sizeof x, .compute = packed->compute};
    lowgemm_output y = {.struct_size = sizeof y,
                        .bias = layer->addend ? layer->addend : packed->bias};
    const lowgemm_executor pool = on_pool(context, layer->settings->threads);
    TRY(bind(layer, context, &x, &y));
    return CHECKED_IN(layer,
                      lowgemm_matmul_on(&(lowgemm_product){packed->weights, &y}, 1, &x, &pool));
}

void release_layer(Layer *layer) {
    release_constants(&layer->constants);
    free(layer->addend);
}
