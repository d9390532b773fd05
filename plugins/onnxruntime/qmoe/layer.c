#include "qmoe/layer.h"

#include "host/threads.h"
#include "qmoe/router.h"

#include <stdlib.h>

enum { ROUTED_ROWS_PER_PART = 32 };

typedef struct {
    const QmoeLayer *layer;
    Router router;
    lowgemm_input x;
    lowgemm_output y;
    int32_t *ids;
    float *mix;
} Run;

static OrtStatus *view_input(const Run *run, const OrtKernelContext *context, size_t index,
                             Tensor *tensor, const int64_t **shape, size_t *rank) {
    const OrtValue *value = NULL;
    TRY(ort->KernelContext_GetInput(context, index, &value));
    if (!value) return FAIL_IN(run->layer, "%s is missing", qmoe_input_names[index]);
    TRY(view_tensor(value, tensor, shape, rank));
    if (tensor->type != LOWGEMM_PACKED) return NULL;
    return FAIL_IN(run->layer, "%s: expected floats", qmoe_input_names[index]);
}

static OrtStatus *view_scores(const Run *run, const OrtKernelContext *context, size_t index,
                              Tensor *tensor) {
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(view_input(run, context, index, tensor, &shape, &rank));
    if (rank == 2 && (size_t)shape[0] == run->x.rows && (size_t)shape[1] == run->router.experts)
        return NULL;
    return FAIL_IN(run->layer, "%s: expected the shape [%zu, %zu]", qmoe_input_names[index],
                   run->x.rows, run->router.experts);
}

static OrtStatus *bind(Run *run, OrtKernelContext *context) {
    const QmoeSpec *spec = &run->layer->spec;
    const size_t hidden = spec->geometry[FC1].k;
    Tensor x = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(view_input(run, context, QMOE_input, &x, &shape, &rank));
    if (rank < 2 || rank > 3 || (size_t)shape[rank - 1] != hidden)
        return FAIL_IN(run->layer, "input: expected 2 or 3 dimensions, the last of %zu", hidden);
    run->x.data = x.data;
    run->x.rows = x.bytes / float_bytes(x.type) / hidden;
    run->x.type = run->y.type = x.type;
    TRY(view_scores(run, context, QMOE_router_probs, &run->router.logits));
    if (spec->inputs[QMOE_router_weights].element)
        TRY(view_scores(run, context, QMOE_router_weights, &run->router.weights));

    OrtValue *output = NULL;
    TRY(ort->KernelContext_GetOutput(context, 0, shape, rank, &output));
    return ort->GetTensorMutableData(output, &run->y.data);
}

static void route_part(void *argument, size_t part) {
    const Run *run = argument;
    const size_t first = part * ROUTED_ROWS_PER_PART, used = run->router.used;
    for (size_t row = first; row < first + ROUTED_ROWS_PER_PART && row < run->x.rows; row++)
        route_row(&run->router, row, run->ids + row * used, run->mix + row * used);
}

static lowgemm_stack stack_of(const QmoeLayer *layer, Projection projection) {
    const Packed *packed = layer->stacks[projection].constants.packed;
    return (lowgemm_stack){.weights = packed->weights, .bias = packed->bias};
}

static OrtStatus *run_experts(Run *run, const OrtKernelContext *context) {
    const QmoeLayer *layer = run->layer;
    const bool separate_gate = layer->stack_count > FC3;
    lowgemm_experts experts = layer->spec.experts;
    if (separate_gate) experts.gate = stack_of(layer, FC1);
    experts.up = stack_of(layer, separate_gate ? FC3 : FC1);
    experts.down = stack_of(layer, FC2);
    experts.skip_negative = true;
    experts.ids = run->ids;
    experts.mix = run->mix;
    const lowgemm_executor pool = on_pool(context, layer->threads);
    pool.parallel_for(pool.context, divide_up(run->x.rows, ROUTED_ROWS_PER_PART), route_part, run);
    return CHECKED_IN(layer, lowgemm_route_on(&experts, &run->x, &run->y, &pool));
}

OrtStatus *run_qmoe_layer(const QmoeLayer *layer, OrtKernelContext *context) {
    const QmoeSpec *spec = &layer->spec;
    Run run = {.layer = layer,
               .router = {.experts = spec->experts.count,
                          .used = spec->experts.used,
                          .normalize = spec->attributes[QMOE_normalize_routing_weights].integer,
                          .softmax_of_chosen = runtime_has_kernel(spec)},
               .x = {.struct_size = sizeof run.x, .compute = layer->compute},
               .y = {.struct_size = sizeof run.y}};
    TRY(bind(&run, context));
    const size_t choices = run.x.rows * run.router.used;
    if (!choices) return NULL;
    run.mix = malloc(choices * (sizeof *run.mix + sizeof *run.ids));
    if (!run.mix) return FAIL_IN(layer, "no memory for %zu choices", choices);
    run.ids = (int32_t *)(run.mix + choices);
    OrtStatus *status = run_experts(&run, context);
    free(run.mix);
    return status;
}
