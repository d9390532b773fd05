/* Gate, up, their biases and the GLU in one step, for a dense layer or for experts. Only the GLU's
 * result is written. */
#include "ops/joining.h"
#include "ops/routed.h"

enum { MOST_NODES = 7 }; /* two products, two biases, two views, and the GLU */

typedef struct {
    const ggml_tensor *product, *biased; /* the second may be NULL */
} Branch;

/* With `are_halves`, both are one branch whose rows hold the gate first. */
typedef struct {
    Branch gate, up;
    bool are_halves;
} Pattern;

/* ---- Reading the nodes, from the GLU backwards ---- */

static Branch branch_to(const ggml_tensor *end) {
    if (is_product(end) || !(is_operation(end, "ADD") || is_operation(end, "ADD_ID")))
        return (Branch){end, NULL};
    return (Branch){end->src[0], end};
}

static bool is_half(const ggml_tensor *view, const ggml_tensor *whole, int64_t half) {
    return whole && view->view_src == whole && 2 * view->ne[0] == whole->ne[0] &&
           view->view_offs == half * view->ne[0] * sizeof(float) &&
           !memcmp(view->ne + 1, whole->ne + 1, sizeof view->ne - sizeof *view->ne) &&
           !memcmp(view->nb, whole->nb, sizeof view->nb);
}

static Pattern pattern_of(const ggml_tensor *glu) {
    const ggml_tensor *gate = glu->src[0], *up = glu->src[1], *whole = gate->view_src;
    if (!up) return (Pattern){branch_to(gate), branch_to(gate), true};
    if (is_half(gate, whole, 0) && is_half(up, whole, 1))
        return (Pattern){branch_to(whole), branch_to(whole), true};
    return (Pattern){branch_to(gate), branch_to(up), false};
}

/* One number for each row of the weights. */
static bool has_plain_bias(Branch branch) {
    const ggml_tensor *add = branch.biased, *product = branch.product;
    if (!add) return true;
    const ggml_tensor *bias = add->src[1];
    const bool is_routed = product->op == host.op.mul_mat_id;
    return is_operation(add, is_routed ? "ADD_ID" : "ADD") && add->src[2] == product->src[2] &&
           !has_sources_from(add, 3) && !has_parameters_from(add, 0) && is_plain_f32(add) &&
           is_plain_f32(bias) && ggml.is_contiguous(bias) && bias->ne[0] == product->ne[0] &&
           row_count(bias) == bias->ne[1] && element_count(bias) == row_count(product->src[0]) &&
           (is_routed || bias->ne[1] == 1);
}

static bool are_twins(const ggml_tensor *a, const ggml_tensor *b) {
    return is_product(a) && share_input(a, b) && a->src[1] == b->src[1] &&
           have_one_shape(a->src[0], b->src[0]);
}

static const float *bias_of(Branch branch) {
    return branch.biased ? branch.biased->src[1]->data : NULL;
}

/* ---- Their place in the graph ---- */

static bool is_part(const ggml_tensor *op, const Pattern *pattern) {
    return op == pattern->gate.product || op == pattern->gate.biased || op == pattern->up.product ||
           op == pattern->up.biased;
}

static bool lies_before(const Cursor *cursor, const ggml_tensor *op, int end) {
    for (int i = cursor->at; op && i < end; i++)
        if (node_at(cursor, i) == op) return !does_nothing(op);
    return !op;
}

static bool writes_over_weights(const ggml_tensor *op, Branch branch) {
    return overlap(op, branch.product->src[0]) ||
           (branch.biased && overlap(op, branch.biased->src[1]));
}

/* Whether the nodes from the cursor to the GLU do what the pattern does, and nothing else. */
static bool fills_the_way(const Cursor *cursor, const Pattern *pattern, int glu) {
    for (int i = cursor->at; i <= glu; i++) {
        const ggml_tensor *op = node_at(cursor, i);
        if (does_nothing(op)) continue;
        if ((i < glu && !is_part(op, pattern)) || !is_untaken(cursor, i) ||
            writes_over_weights(op, pattern->gate) || writes_over_weights(op, pattern->up))
            return false;
    }
    return lies_before(cursor, pattern->gate.product, glu) &&
           lies_before(cursor, pattern->gate.biased, glu) &&
           lies_before(cursor, pattern->up.product, glu) &&
           lies_before(cursor, pattern->up.biased, glu);
}

static int next_glu(const Cursor *cursor) {
    for (int i = cursor->at + 1; i < horizon(cursor, MOST_NODES); i++)
        if (is_operation(node_at(cursor, i), "GLU")) return i;
    return -1;
}

/* ---- The row ---- */

static const lowgemm_weights *stack_of(const Step *step, const ggml_tensor *product) {
    size_t i = 0;
    while (step->nodes[i] != product) i++;
    return step->members[i].matrices->stack;
}

static lowgemm_experts describe(const Step *step) {
    const Pattern pattern = pattern_of(last_node(step));
    lowgemm_experts experts = describe_experts(step->nodes[0], step->members->matrices);
    read_glu(last_node(step), &experts);
    experts.up = (lowgemm_stack){stack_of(step, pattern.up.product), NULL, bias_of(pattern.up)};
    if (pattern.are_halves)
        experts.fusion = LOWGEMM_HALVES;
    else
        experts.gate =
            (lowgemm_stack){stack_of(step, pattern.gate.product), NULL, bias_of(pattern.gate)};
    return experts;
}

static bool match(Cursor *cursor, Step *step) {
    const int last = next_glu(cursor);
    if (last < 0) return false;
    const ggml_tensor *glu = node_at(cursor, last);
    const Pattern pattern = pattern_of(glu);
    if (!read_glu(glu, &(lowgemm_experts){0}) || glu->op_params[GLU_SWAPPED] || does_nothing(glu) ||
        !are_twins(pattern.gate.product, pattern.up.product) || !has_plain_bias(pattern.gate) ||
        !has_plain_bias(pattern.up) || !fills_the_way(cursor, &pattern, last))
        return false;
    for (int i = cursor->at; i <= last; i++) {
        const Matrices *matrices = matrices_for(cursor, node_at(cursor, i));
        if (!matrices && is_product(node_at(cursor, i))) return false;
        take(cursor, step,
             (Member){.index = i, .role = i < last ? HIDDEN : WRITTEN, .matrices = matrices});
    }
    if (!are_hidden_results_unread(cursor->graph, step)) return false;
    const lowgemm_experts experts = describe(step);
    size_routed(step, &experts, cursor->threads);
    return true;
}

static size_t start(const Step *step, const Work *work) {
    return start_routed(step, work, describe(step));
}

const Operation GATED_PRODUCTS = {.name = "gated products",
                                  .first_nodes = "MUL_MAT MUL_MAT_ID",
                                  .match = match,
                                  .start = start,
                                  .run = run_routed};
