/* Products of one input by single matrices, such as Q, K and V, in one step.
 *
 * The later ones then run early. The host's allocator did not foresee that, and may have lent their
 * results' memory to the nodes in between. A small result is then parked until its turn. */
#include "ops/routed.h"

enum { MOST_PRODUCTS = 8, FEW_ROWS = 8 }; /* as in lowgemm.h */
enum { FURTHEST = 64, MOST_PARKED_ELEMENTS = 4 * SMALL_ELEMENTS };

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

static bool touches(const ggml_tensor *op, const ggml_tensor *tensor) {
    for (size_t i = 0; i < GGML_MAX_SRC; i++)
        if (op->src[i] && overlap(op->src[i], tensor)) return true;
    return overlap(op, tensor);
}

static bool is_memory_free_early(const Cursor *cursor, int index) {
    for (int i = cursor->at; i < index; i++) {
        const ggml_tensor *between = node_at(cursor, i);
        if (!does_nothing(between) && touches(between, node_at(cursor, index))) return false;
    }
    return true;
}

static size_t park(Cursor *cursor, int index) {
    if (cursor->last_parked < cursor->at) cursor->spare_bytes = 0;
    if (cursor->last_parked < index) cursor->last_parked = index;
    cursor->spare_bytes += whole_lines(ggml.nbytes(node_at(cursor, index)));
    return cursor->parked_ends[index] = cursor->spare_bytes;
}

/* A program's own kernel may touch any memory. */
static void take_later_products(Cursor *cursor, Step *step) {
    const ggml_tensor *first = step->nodes[0];
    const int end = (int)least(cursor->graph->n_nodes, cursor->at + FURTHEST);
    for (int i = cursor->at + 1; i < end && step->count < MOST_PRODUCTS; i++) {
        const ggml_tensor *op = node_at(cursor, i);
        if (does_nothing(op)) continue;
        if (overlap(op, first->src[1]) || strstr(ggml.op_name(op->op), "CUSTOM")) return;
        if (!has_same_input(op, first) || !is_untaken(cursor, i)) continue;
        const Matrices *matrices = single_matrix_for(op);
        if (matrices && is_memory_free_early(cursor, i))
            take(cursor, step, (Member){i, matrices, 0});
        else if (matrices && element_count(op) <= MOST_PARKED_ELEMENTS)
            take(cursor, step, (Member){i, matrices, park(cursor, i)});
    }
}

static char *parked_result(const Step *step, const Work *work, size_t i) {
    return work->spare + step->members[i].parked_end - whole_lines(ggml.nbytes(step->nodes[i]));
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
        void *data = member->parked_end ? parked_result(step, work, i) : step->nodes[i]->data;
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

/* ---- A parked result's turn ---- */

static bool match_parked(Cursor *cursor, Step *step) {
    const size_t end = cursor->parked_ends[cursor->at];
    if (end)
        take(cursor, step, (Member){cursor->at, matrices_for(node_at(cursor, cursor->at)), end});
    return end != 0;
}

static void copy_parked(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage, (void)thread;
    memcpy(step->nodes[0]->data, parked_result(step, work, 0), ggml.nbytes(step->nodes[0]));
}

const Operation PARKED_PRODUCT = {
    .name = "parked product", .first_nodes = "MUL_MAT", .match = match_parked, .run = copy_parked};
