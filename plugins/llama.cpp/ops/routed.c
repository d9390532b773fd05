/* Any one product. */
#include "ops/routed.h"

#include <math.h>

#include "host/types.h"
#include "ops/floats.h"
#include "weights/buffer.h"

/* ---- Reading a node ---- */

/* False for a parameter that we do not know. Our sums are fp32, which meets any demand. */
static bool read_parameters(const ggml_tensor *op, lowgemm_compute *compute) {
    const int32_t sums = op->op_params[PRODUCT_SUMS], input = op->op_params[PRODUCT_INPUT];
    for (size_t i = 0; i < PARAMETERS; i++)
        if (op->op_params[i] && i != PRODUCT_SUMS && i != PRODUCT_INPUT) return false;
    if (sums && sums != OLD_F32 && sums != AT_F32 && sums != AT_BF16 && sums != AT_F16)
        return false;
    *compute = input == AT_F32                       ? LOWGEMM_COMPUTE_FP32
               : input == AT_BF16 || input == AT_F16 ? LOWGEMM_COMPUTE_INT16
                                                     : LOWGEMM_COMPUTE_INT8;
    return *compute != LOWGEMM_COMPUTE_INT8 || !input || input == AT_Q8 || input == AT_Q4;
}

bool is_product_we_run(const ggml_tensor *op) {
    if (!is_product(op) || has_sources_from(op, op->op == host.op.mul_mat ? 2 : 3)) return false;
    const ggml_tensor *x = op->src[1];
    lowgemm_type type;
    lowgemm_compute compute;
    return read_parameters(op, &compute) && is_float_type(x->type, &type) && has_dense_rows(x) &&
           is_plain_f32(op) &&
           (!x->buffer || is_in_our_buffer(x) || ggml.backend_buffer_is_host(x->buffer));
}

const Matrices *matrices_for(Cursor *cursor, const ggml_tensor *op) {
    if (!is_product_we_run(op)) return NULL;
    if (!is_packable(op->src[0])) return borrow_matrices(cursor, op);
    Weight *weight = weight_of(op->src[0]);
    return weight ? weight_matrices(weight, op->src[0]) : NULL;
}

/* The experts that a token chose may all read one row, which is then prepared once. */
static size_t choices_a_row(const ggml_tensor *product) {
    return product->op == host.op.mul_mat_id && product->src[1]->ne[1] == 1 ? product->ne[1] : 1;
}

lowgemm_input describe_input(const ggml_tensor *product) {
    lowgemm_input x = {.struct_size = sizeof x,
                       .rows = row_count(product) / choices_a_row(product)};
    is_float_type(product->src[1]->type, &x.type);
    read_parameters(product, &x.compute);
    if (x.compute && !is_packable(product->src[0])) x.compute = LOWGEMM_COMPUTE_FP32;
    return x;
}

bool share_input(const ggml_tensor *product, const ggml_tensor *other) {
    return product->op == other->op && product->src[1]->data == other->src[1]->data &&
           have_one_layout(product->src[1], other->src[1]) && product->src[2] == other->src[2] &&
           !memcmp(product->op_params, other->op_params, sizeof other->op_params) &&
           describe_input(product).compute == describe_input(other).compute;
}

lowgemm_experts describe_experts(const ggml_tensor *product, const Matrices *matrices) {
    return (lowgemm_experts){.struct_size = sizeof(lowgemm_experts),
                             .count = matrices->count,
                             .up.weights = matrices->stack,
                             .skip_negative = true,
                             .sorts_in_stages = true,
                             .pinned = host.is_numa(), /* each thread keeps to what it packed */
                             .used = choices_a_row(product)};
}

/* ---- Running it ---- */

/* The host marks a slot that is unused with -1. */
enum { UNUSED_SLOT = -1, NO_SUCH_EXPERT = -2 };

/* From so many rows, checking them and sorting them are stages too. */
enum { MANY_ROWS = 4096, MOST_STAGES = 4 };

/* The scratch holds these lists, with an entry for each output row, and then lowgemm's own. */
typedef struct {
    const void **inputs;
    void **outputs;
    int32_t *ids;
    char *scratch;
    size_t scratch_bytes;
} Lists;

static size_t lists_bytes(const Step *step) {
    return row_count(step->nodes[0]) * (2 * sizeof(void *) + sizeof(int32_t));
}

static Lists lists_in(const Step *step, const Work *work) {
    const size_t rows = row_count(step->nodes[0]), bytes = lists_bytes(step);
    void **words = (void **)work->scratch;
    return (Lists){(const void **)words, words + rows, (int32_t *)(words + 2 * rows),
                   work->scratch + bytes, step->scratch_bytes - bytes};
}

static int32_t matrix_of(const ggml_tensor *op, size_t count, int64_t i1, int64_t i2, int64_t i3) {
    const ggml_tensor *w = op->src[0], *x = op->src[1];
    if (op->op == host.op.mul_mat)
        return (int32_t)(i2 * w->ne[2] / x->ne[2] + i3 * w->ne[3] / x->ne[3] * w->ne[2]);
    const int32_t id = *(const int32_t *)address(op->src[2], i1, i2, 0, 0);
    if (id < 0) return UNUSED_SLOT;
    if ((size_t)id < count) return id;
    complain("%s has no such expert", w->name);
    return NO_SUCH_EXPERT;
}

void size_routed(Step *step, const lowgemm_experts *experts, size_t threads) {
    const ggml_tensor *product = step->nodes[0];
    const lowgemm_input x = describe_input(product);
    expect(lowgemm_experts_bytes(experts, &x, threads, &step->scratch_bytes));
    step->scratch_bytes += lists_bytes(step);
    step->stages = row_count(product) >= MANY_ROWS                   ? MOST_STAGES
                   : element_count(product->src[1]) > SMALL_ELEMENTS ? 2
                                                                     : 1;
}

size_t start_routed(const Step *step, const Work *work, lowgemm_experts experts) {
    const ggml_tensor *op = step->nodes[0], *result = last_node(step);
    Lists lists = lists_in(step, work);
    lowgemm_input x = describe_input(op);
    const lowgemm_output y = {.struct_size = sizeof y, .row_list = lists.outputs};
    experts.ids = lists.ids;
    x.row_list = lists.inputs;
    for (int64_t i3 = 0; i3 < op->ne[3]; i3++)
        for (int64_t i2 = 0; i2 < op->ne[2]; i2++)
            for (int64_t i1 = 0; i1 < op->ne[1]; i1++) {
                if (experts.used == 1 || i1 == 0)
                    *lists.inputs++ = address(op->src[1], 0, i1 % op->src[1]->ne[1], i2, i3);
                *lists.outputs++ = address(result, 0, i1, i2, i3);
                *lists.ids++ = matrix_of(op, experts.count, i1, i2, i3);
            }
    size_t stages = 0;
    expect(lowgemm_experts_prepare(&experts, &x, &y, work->threads, lists.scratch,
                                   lists.scratch_bytes, &stages));
    return stages;
}

/* The result may lie where the input did, so even rows without a matrix wait for the last stage. */
void run_routed(const Step *step, const Work *work, size_t stage, size_t thread) {
    const Lists lists = lists_in(step, work);
    const ggml_tensor *result = last_node(step);
    const int64_t rows = thread == 0 && stage + 1 == work->stages ? row_count(result) : 0;
    for (int64_t row = 0; row < rows; row++)
        if (lists.ids[row] < 0)
            fill(lists.outputs[row], result->ne[0], lists.ids[row] == UNUSED_SLOT ? 0 : NAN);
    expect(lowgemm_experts_run(lists.scratch, lists.scratch_bytes, stage, thread));
}

/* ---- The row ---- */

static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    const Matrices *matrices = matrices_for(cursor, op);
    if (!matrices) return false;
    take(cursor, step, (Member){.index = cursor->at, .matrices = matrices});
    const lowgemm_experts experts = describe_experts(op, matrices);
    size_routed(step, &experts, cursor->threads);
    return true;
}

static size_t start(const Step *step, const Work *work) {
    return start_routed(step, work, describe_experts(step->nodes[0], step->members->matrices));
}

const Operation ROUTED_PRODUCT = {.name = "routed product",
                                  .first_nodes = "MUL_MAT MUL_MAT_ID",
                                  .match = match,
                                  .start = start,
                                  .run = run_routed};
