/* Products by float matrices, which are read where they lie: weights, caches and activations. */
#include "ops/floats.h"

#include <stdlib.h>

#include "host/types.h"
#include "ops/joining.h"
#include "ops/routed.h"
#include "weights/buffer.h"

/* One thread does so many in about the time that many would take with their barrier. */
enum { TINY_MULTIPLICATIONS = 8 * SMALL_ELEMENTS };

/* A buffer of the host's other kernels may hold a matrix in a layout of their own. */
bool is_float_product(const ggml_tensor *op) {
    lowgemm_type type;
    if (!is_product_we_run(op)) return false;
    const ggml_tensor *w = op->src[0];
    return is_float_type(w->type, &type) && has_plain_rows(w) &&
           (!w->buffer || is_in_our_buffer(w) || ggml.backend_buffer_is_host(w->buffer));
}

bool is_tiny_product(const ggml_tensor *op) {
    return element_count(op) * op->src[0]->ne[0] <= TINY_MULTIPLICATIONS;
}

/* ---- As weights, for the rows that join and route ---- */

struct Borrowed {
    Borrowed *next;
    const ggml_tensor *tensor;
    Matrices matrices;
};

/* One stride must lead from each row to the next, through all the experts. */
static bool is_one_stack(const ggml_tensor *op) {
    const ggml_tensor *w = op->src[0];
    if (op->op == host.op.mul_mat)
        return row_count(w) == w->ne[1] && owner_of(w)->op == host.op.none;
    return w->ne[3] == 1 && (w->ne[2] == 1 || w->nb[2] == w->ne[1] * w->nb[1]);
}

const Matrices *borrow_matrices(Cursor *cursor, const ggml_tensor *op) {
    const ggml_tensor *w = op->src[0];
    if (!is_float_product(op) || !is_one_stack(op) || w->nb[1] % w->nb[0] || overlap(op, w))
        return NULL;
    if (cursor->borrowed && cursor->borrowed->tensor == w) return &cursor->borrowed->matrices;
    lowgemm_matrix matrix = {.struct_size = sizeof matrix,
                             .n = row_count(w),
                             .k = w->ne[0],
                             .data = w->data,
                             .data_bytes = ggml.nbytes(w),
                             .stride = w->nb[1] / w->nb[0]};
    lowgemm_weights *stack = NULL;
    is_float_type(w->type, &matrix.type);
    if (lowgemm_borrow(&matrix, &stack) != LOWGEMM_OK) return NULL;
    Borrowed *borrowed = allocate(1, sizeof *borrowed);
    *borrowed = (Borrowed){cursor->borrowed, w, {w->ne[2], stack}};
    cursor->borrowed = borrowed;
    return &borrowed->matrices;
}

void give_back(Borrowed *list) {
    for (Borrowed *next; list; list = next) {
        next = list->next;
        release(&list->matrices);
        free(list);
    }
}

/* ---- The row for all the rest ---- */

static lowgemm_batch describe(const ggml_tensor *op) {
    return (lowgemm_batch){.struct_size = sizeof(lowgemm_batch),
                           .x = as_our_tensor(op->src[1]),
                           .w = as_our_tensor(op->src[0]),
                           .out = op->data,
                           .out_byte_strides = {op->nb[3], op->nb[2], op->nb[1]},
                           .compute = describe_input(op).compute};
}

static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    if (!is_float_product(op)) return false;
    if (row_count(op) <= FEW_ROWS && !is_tiny_product(op) && borrow_matrices(cursor, op))
        return false;
    const lowgemm_batch batch = describe(op);
    if (!has_plain_rows(op->src[1]) || !has_plain_rows(op) || overlap(op, op->src[0]) ||
        overlap(op, op->src[1]) ||
        lowgemm_batch_bytes(&batch, cursor->threads, &step->scratch_bytes) != LOWGEMM_OK)
        return false;
    take(cursor, step, (Member){.index = cursor->at});
    take_bias(cursor, step, cursor->at);
    step->stages = !is_tiny_product(op);
    return true;
}

static size_t start(const Step *step, const Work *work) {
    lowgemm_batch batch = describe(step->nodes[0]);
    batch.bias = bias_after(step, 0);
    expect(lowgemm_batch_prepare(&batch, work->threads, work->scratch, step->scratch_bytes));
    return 1;
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage;
    expect(lowgemm_batch_run(work->scratch, step->scratch_bytes, thread));
}

const Operation FLOAT_PRODUCT = {
    .name = "float product", .first_nodes = "MUL_MAT", .match = match, .start = start, .run = run};
