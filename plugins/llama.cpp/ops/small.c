/* Nodes that are too small to be worth a barrier. One thread gives a run of them to the host's own
 * kernels, as a graph of its own. */
#include "ops/floats.h"

/* Rows are fetched from a large table, or stored in one. */
static bool is_small(const ggml_tensor *op) {
    const ggml_tensor *input = op->src[0];
    if (op->op == host.op.mul_mat) return is_tiny_product(op);
    return (element_count(op) <= SMALL_ELEMENTS || is_operation(op, "SET_ROWS")) &&
           (!input || element_count(input) <= SMALL_ELEMENTS || op->op == host.op.get_rows);
}

/* With --numa, a graph within a graph would clear its thread's affinity. */
static bool match(Cursor *cursor, Step *step) {
    if (cursor->threads == 1 || !is_small(node_at(cursor, cursor->at)) || host.is_numa())
        return false;
    take(cursor, step, (Member){.index = cursor->at});
    return true;
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage, (void)thread;
    WholeGraph nodes = graph_like(work->graph, step->nodes, step->count);
    if (ggml.backend_graph_compute(work->helper, &nodes.graph) != GGML_STATUS_SUCCESS)
        give_up("the host could not run a few small nodes");
}

/* Those whose time follows their size. A program's own kernel may count on its threads. */
const Operation SMALL_NODES = {
    .name = "small nodes",
    .first_nodes = "ADD ADD1 ADD_ID SUB MUL DIV SCALE CLAMP SQR SQRT LOG SIN COS UNARY GLU FILL "
                   "SUM SUM_ROWS CUMSUM MEAN ARGMAX ARGSORT TOP_K SOFT_MAX ROPE MUL_MAT "
                   "NORM RMS_NORM GROUP_NORM L2_NORM "
                   "DUP CPY CONT SET ACC PAD REPEAT CONCAT GET_ROWS SET_ROWS",
    .match = match,
    .run = run,
    .uses_hosts_kernels = true};
