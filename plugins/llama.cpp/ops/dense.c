/* Products of one input by single matrices, such as Q, K and V, in one step.
 *
 * The later ones then run early. The host's allocator did not foresee that, and may have lent their
 * results' memory to the nodes in between. A small result is then parked until its turn. */
#include "ops/joining.h"
#include "ops/routed.h"

enum { MOST_PRODUCTS = 8, FEW_ROWS = 8 }; /* as in lowgemm.h */
enum { FURTHEST = 64 };

/* In elements, or 0 if no one stride leads from each row to the next. */
static size_t stride_of(const ggml_tensor *tensor) {
    const size_t size = tensor->nb[0], *nb = tensor->nb;
    if (ggml.is_contiguous(tensor)) return tensor->ne[0];
    const bool is_matrix = row_count(tensor) == tensor->ne[1] && nb[1] % size == 0;
    return is_matrix && nb[1] / size >= (size_t)tensor->ne[0] ? nb[1] / size : 0;
}

static const Matrices *single_matrix_for(const ggml_tensor *op) {
    const Matrices *matrices = op->op == host.op.mul_mat ? matrices_for(op) : NULL;
    return matrices && matrices->count == 1 && ggml.is_contiguous(op) ? matrices : NULL;
}

static bool has_same_input(const ggml_tensor *op, const ggml_tensor *first) {
    return op->op == first->op && op->src[1]->data == first->src[1]->data &&
           have_one_layout(op->src[1], first->src[1]) &&
           !memcmp(op->op_params, first->op_params, sizeof op->op_params);
}

static void take_later_products(Cursor *cursor, Step *step) {
    const ggml_tensor *first = step->nodes[0];
    const int end = (int)least(cursor->graph->n_nodes, cursor->at + FURTHEST);
    for (int i = cursor->at + 1; i < end && step->count < MOST_PRODUCTS; i++) {
        const ggml_tensor *op = node_at(cursor, i);
        if (may_write(op, first->src[1])) return;
        if (does_nothing(op) || !has_same_input(op, first) || !is_untaken(cursor, i)) continue;
        Member member = {.index = i, .matrices = single_matrix_for(op)};
        if (!member.matrices) continue;
        if (any_on_the_way(cursor, i, op, may_touch)) {
            if (element_count(op) > MOST_PARKED_ELEMENTS) continue;
            member.parking = park(cursor, ggml.nbytes(op), i);
        }
        take(cursor, step, member);
    }
}

/* With --numa a thread must keep to its own rows of a matrix, which only routing does. */
static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    const Matrices *matrices = host.is_numa() ? NULL : single_matrix_for(op);
    if (!matrices || !stride_of(op->src[1]) || overlap(op, op->src[1])) return false;
    take(cursor, step, (Member){.index = cursor->at, .matrices = matrices});
    take_later_products(cursor, step);

    lowgemm_product products[MOST_PRODUCTS];
    for (size_t i = 0; i < step->count; i++)
        products[i] = (lowgemm_product){.weights = step->members[i].matrices->stack};
    const lowgemm_input x = describe_input(op);
    expect(
        lowgemm_products_bytes(products, step->count, &x, cursor->threads, &step->scratch_bytes));
    step->stages = x.rows <= FEW_ROWS ? 1 : 2;
    return true;
}

static size_t start(const Step *step, const Work *work) {
    lowgemm_product products[MOST_PRODUCTS];
    lowgemm_output outputs[MOST_PRODUCTS];
    for (size_t i = 0; i < step->count; i++) {
        const Member *member = &step->members[i];
        void *data =
            member->parking.is_used ? parked_bytes(&member->parking, work) : step->nodes[i]->data;
        outputs[i] = (lowgemm_output){.struct_size = sizeof *outputs, .data = data};
        products[i] = (lowgemm_product){member->matrices->stack, &outputs[i]};
    }
    lowgemm_input x = describe_input(step->nodes[0]);
    x.data = step->nodes[0]->src[1]->data;
    x.stride = stride_of(step->nodes[0]->src[1]);
    size_t stages = 0;
    expect(lowgemm_products_prepare(products, step->count, &x, work->threads, work->scratch,
                                    step->scratch_bytes, &stages));
    return stages;
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    expect(lowgemm_products_run(work->scratch, step->scratch_bytes, stage, thread));
}

const Operation DENSE_PRODUCTS = {
    .name = "products", .first_nodes = "MUL_MAT", .match = match, .start = start, .run = run};
