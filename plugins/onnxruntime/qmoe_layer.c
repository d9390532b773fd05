#include "qmoe_layer.h"

#include "numbers.h"
#include "qmoe_router.h"

/* More rows than this much scratch serves go in batches. Each batch reads the weights again, so the
 * bound is generous. */
enum { MOST_SCRATCH = 128 << 20, ROUTED_ROWS_PER_PART = 32 };

typedef struct {
    const QmoeLayer *layer;
    Router router;
    size_t rows;
    const uint8_t *input;
    uint8_t *output;

    /* The batch in hand. */
    size_t first_row, stage;
    lowgemm_experts experts;
    lowgemm_input x;
    int32_t *ids;
    float *mix;
    void *scratch;
    size_t scratch_bytes;

    atomic_flag failed;
    OrtStatus *failure; /* the first; made by its worker, since messages are per thread */
} Run;

static OrtStatus *checked(const QmoeLayer *layer, lowgemm_status status) {
    return status ? FAIL_IN(layer, "%s", lowgemm_last_error()) : NULL;
}

/* ---- The run's tensors ---- */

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
    if (rank == 2 && (size_t)shape[0] == run->rows && (size_t)shape[1] == run->router.experts)
        return NULL;
    return FAIL_IN(run->layer, "%s: expected the shape [%zu, %zu]", qmoe_input_names[index],
                   run->rows, run->router.experts);
}

static OrtStatus *bind(Run *run, OrtKernelContext *context) {
    const QmoeSpec *spec = &run->layer->spec;
    const size_t hidden = spec->geometry[FC1].k;
    Tensor x = {0};
    const int64_t *shape = NULL;
    size_t rank = 0;
    TRY(view_input(run, context, QMOE_X, &x, &shape, &rank));
    if (rank < 2 || rank > 3 || (size_t)shape[rank - 1] != hidden)
        return FAIL_IN(run->layer, "input: expected 2 or 3 dimensions, the last of %zu", hidden);
    run->input = x.data;
    run->rows = x.bytes / size_of_type(x.type) / hidden;
    run->x.type = x.type;
    TRY(view_scores(run, context, QMOE_LOGITS, &run->router.logits));
    if (spec->inputs[QMOE_ROUTER_WEIGHTS].present)
        TRY(view_scores(run, context, QMOE_ROUTER_WEIGHTS, &run->router.weights));

    OrtValue *output = NULL;
    void *data = NULL;
    TRY(ort->KernelContext_GetOutput(context, 0, shape, rank, &output));
    TRY(ort->GetTensorMutableData(output, &data));
    run->output = data;
    return NULL;
}

/* ---- Batches ---- */

static void route_part(void *argument, size_t part) {
    const Run *run = argument;
    const size_t first = part * ROUTED_ROWS_PER_PART, used = run->router.used;
    for (size_t row = first; row < smaller(first + ROUTED_ROWS_PER_PART, run->x.rows); row++)
        route_row(&run->router, run->first_row + row, run->ids + row * used, run->mix + row * used);
}

static void run_thread(void *argument, size_t thread) {
    Run *run = argument;
    lowgemm_status status =
        lowgemm_experts_run(run->scratch, run->scratch_bytes, run->stage, thread);
    if (status && !atomic_flag_test_and_set(&run->failed))
        run->failure = checked(run->layer, status);
}

static OrtStatus *run_batch(Run *run, const OrtKernelContext *context) {
    const QmoeLayer *layer = run->layer;
    const size_t offset = run->first_row * layer->spec.geometry[FC1].k * size_of_type(run->x.type);
    const lowgemm_output y = {
        .struct_size = sizeof y, .data = run->output + offset, .type = run->x.type};
    size_t stages = 0;
    run->x.data = run->input + offset;
    TRY(ort->KernelContext_ParallelFor(context, route_part,
                                       divide_up(run->x.rows, ROUTED_ROWS_PER_PART), 0, run));
    TRY(checked(layer, lowgemm_experts_prepare(&run->experts, &run->x, &y, layer->threads,
                                               run->scratch, run->scratch_bytes, &stages)));
    for (run->stage = 0; run->stage < stages && !run->failure; run->stage++)
        TRY(ort->KernelContext_ParallelFor(context, run_thread, layer->threads, 0, run));
    return run->failure;
}

/* Sets the rows of a batch, and its scratch size. */
static OrtStatus *size_batches(Run *run) {
    static const float any_mix = 1;
    run->experts.mix = &any_mix;
    for (size_t batches = 1;; batches += divide_up(batches, 4)) {
        run->x.rows = divide_up(run->rows, batches);
        TRY(checked(run->layer, lowgemm_experts_bytes(&run->experts, &run->x, run->layer->threads,
                                                      &run->scratch_bytes)));
        if (run->scratch_bytes <= MOST_SCRATCH || run->x.rows == 1) return NULL;
    }
}

/* The runtime's arena keeps its pages from run to run and from layer to layer, where malloc would
 * map and fault in so large a block afresh. */
static OrtStatus *run_batches(Run *run, const OrtKernelContext *context) {
    OrtAllocator *allocator = run->layer->allocator;
    const size_t batch = run->x.rows, choices = batch * run->router.used;
    const size_t bytes = choices * (sizeof *run->ids + sizeof *run->mix) + run->scratch_bytes;
    void *memory = NULL;
    TRY(ort->AllocatorAlloc(allocator, bytes, &memory));
    if (!memory) return FAIL_IN(run->layer, "no memory for %zu bytes of scratch", bytes);
    run->experts.ids = run->ids = memory;
    run->experts.mix = run->mix = (float *)memory + choices;
    run->scratch = run->mix + choices;
    OrtStatus *status = NULL;
    for (; run->first_row < run->rows && !status; run->first_row += batch) {
        run->x.rows = smaller(batch, run->rows - run->first_row);
        status = run_batch(run, context);
    }
    allocator->Free(allocator, memory);
    return status;
}

static lowgemm_stack stack_of(const QmoeLayer *layer, Projection projection) {
    const Stack *stack = layer->stacks[projection];
    return (lowgemm_stack){.weights = stack->weights, .bias = stack->bias};
}

OrtStatus *run_qmoe_layer(const QmoeLayer *layer, OrtKernelContext *context) {
    const QmoeSpec *spec = &layer->spec;
    Run run = {.layer = layer,
               .router = {.experts = spec->experts.count,
                          .used = spec->experts.used,
                          .normalize = spec->attributes[QMOE_NORMALIZE].integer,
                          .softmax_of_chosen = runtime_has_kernel(spec)},
               .experts = spec->experts,
               .x = {.struct_size = sizeof run.x, .compute = layer->compute},
               .failed = ATOMIC_FLAG_INIT};
    const bool separate_gate = spec->geometry[FC3].n;
    if (separate_gate) run.experts.gate = stack_of(layer, FC1);
    run.experts.up = stack_of(layer, separate_gate ? FC3 : FC1);
    run.experts.down = stack_of(layer, FC2);
    run.experts.skip_negative = true;
    TRY(bind(&run, context));
    if (!run.rows) return NULL;
    TRY(size_batches(&run));
    return run_batches(&run, context);
}
