/* A packed layer's product, on the runtime's threads. */
#include "layer.h"

#include "numbers.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_RANK = 64 };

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
        product->failure = checked_in(product->layer, status);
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
    product->x.rows = a.bytes / size_of_type(a.type) / (size_t)layer->k;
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
    TRY(checked_in(layer, lowgemm_plan(packed->weights, &product.x, layer->settings->threads,
                                       &product.stages)));
    product.scratch = malloc(product.stages.scratch_bytes);
    if (!product.scratch)
        return FAIL_IN(layer, "no memory for %zu bytes of scratch", product.stages.scratch_bytes);
    OrtStatus *status = run_stages(&product, context);
    free(product.scratch);
    return status;
}
