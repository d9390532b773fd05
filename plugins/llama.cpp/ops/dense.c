/* Products of one input by single matrices, such as Q, K and V, and their biases in one step.
 *
 * The later ones then run early. The host's allocator did not foresee that, and may have lent their
 * results' memory to the nodes in between. A small result is then parked until its turn. */
#include "ops/joining.h"
#include "ops/routed.h"

enum { MOST_PRODUCTS = 8 }; /* as in lowgemm.h */
enum { FURTHEST = 64 };

/* In elements, or 0 if no one stride leads from each row to the next. */
static size_t stride_of(const ggml_tensor *tensor) {
    const size_t size = tensor->nb[0], *nb = tensor->nb;
    if (ggml.is_contiguous(tensor)) return tensor->ne[0];
    const bool is_matrix = row_count(tensor) == tensor->ne[1] && nb[1] % size == 0;
    return is_matrix && nb[1] / size >= (size_t)tensor->ne[0] ? nb[1] / size : 0;
}

/* Many rows of floats are faster in a step of their own. */
static const Matrices *single_matrix_for(Cursor *cursor, const ggml_tensor *op) {
    if (op->op != host.op.mul_mat || !ggml.is_contiguous(op)) return NULL;
    if (row_count(op) > FEW_ROWS && !is_packable(op->src[0])) return NULL;
    const Matrices *matrices = matrices_for(cursor, op);
    return matrices && matrices->count == 1 ? matrices : NULL;
}

static void take_later_products(Cursor *cursor, Step *step) {
    const ggml_tensor *first = step->nodes[0];
    const int end = (int)least(cursor->graph->n_nodes, cursor->at + FURTHEST);
    for (int i = cursor->at + 1, count = 1; i < end && count < MOST_PRODUCTS; i++) {
        const ggml_tensor *op = node_at(cursor, i);
        if (may_write(op, first->src[1])) return;
        if (does_nothing(op) || !share_input(first, op) || !is_untaken(cursor, i) ||
            any_on_the_way(cursor, i, op->src[0], may_write))
            continue;
        Member member = {.index = i, .matrices = single_matrix_for(cursor, op)};
        if (!member.matrices) continue;
        if (any_on_the_way(cursor, i, op, may_touch)) {
            if (element_count(op) > MOST_PARKED_ELEMENTS) continue;
            member.parking = park(cursor, ggml.nbytes(op), i);
        }
        take(cursor, step, member);
        take_bias(cursor, step, i);
        count++;
    }
}

/* With --numa a thread must keep to its own rows of a matrix, which only routing does. */
static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    const Matrices *matrices = host.is_numa() ? NULL : single_matrix_for(cursor, op);
    if (!matrices || !stride_of(op->src[1]) || overlap(op, op->src[1])) return false;
    take(cursor, step, (Member){.index = cursor->at, .matrices = matrices});
    take_bias(cursor, step, cursor->at);
    take_later_products(cursor, step);

    lowgemm_product products[MOST_PRODUCTS];
    size_t count = 0;
    for (const Member *member = step->members; member < step->members + step->count; member++)
        if (member->matrices) products[count++] = (lowgemm_product){member->matrices->stack, NULL};
    const lowgemm_input x = describe_input(op);
    expect(lowgemm_products_bytes(products, count, &x, cursor->threads, &step->scratch_bytes));
    step->stages = x.rows <= FEW_ROWS ? 1 : 2;
    return true;
}

static size_t start(const Step *step, const Work *work) {
    lowgemm_product products[MOST_PRODUCTS];
    lowgemm_output outputs[MOST_PRODUCTS];
    size_t count = 0;
    for (size_t i = 0; i < step->count; i++) {
        const Member *member = &step->members[i];
        if (!member->matrices) continue;
        void *data =
            member->parking.is_used ? parked_bytes(&member->parking, work) : step->nodes[i]->data;
        outputs[count] = (lowgemm_output){
            .struct_size = sizeof *outputs, .data = data, .bias = bias_after(step, i)};
        products[count] = (lowgemm_product){member->matrices->stack, &outputs[count]};
        count++;
    }
    lowgemm_input x = describe_input(step->nodes[0]);
    x.data = step->nodes[0]->src[1]->data;
    x.stride = stride_of(step->nodes[0]->src[1]);
    size_t stages = 0;
    expect(lowgemm_products_prepare(products, count, &x, work->threads, work->scratch,
                                    step->scratch_bytes, &stages));
    return stages;
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    expect(lowgemm_products_run(work->scratch, step->scratch_bytes, stage, thread));
}

const Operation DENSE_PRODUCTS = {
    .name = "products", .first_nodes = "MUL_MAT", .match = match, .start = start, .run = run};
