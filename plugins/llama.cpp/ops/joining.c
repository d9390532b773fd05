#include "ops/joining.h"

#include "ops/table.h"

bool are_hidden_results_unread(const ggml_cgraph *graph, const Step *step) {
    int indexes[MOST_JOINED], operations[MOST_JOINED], visible[MOST_JOINED], visible_count = 0;
    if (step->count > MOST_JOINED) return false;
    for (size_t i = 0; i < step->count; i++) {
        indexes[i] = step->members[i].index;
        operations[i] = step->nodes[i]->op;
        if (step->members[i].role != HIDDEN) visible[visible_count++] = indexes[i];
    }
    return visible_count && ggml.can_fuse_subgraph_ext &&
           ggml.can_fuse_subgraph_ext(graph, indexes, (int)step->count, operations, visible,
                                      visible_count);
}

bool reads(const ggml_tensor *op, const ggml_tensor *owner) {
    for (size_t i = 0; i < GGML_MAX_SRC; i++)
        if (op->src[i] && (op->src[i] == owner || op->src[i]->view_src == owner)) return true;
    return false;
}

bool may_write(const ggml_tensor *op, const ggml_tensor *tensor) {
    return !does_nothing(op) && (overlap(op, tensor) || strstr(ggml.op_name(op->op), "CUSTOM"));
}

bool may_touch(const ggml_tensor *op, const ggml_tensor *tensor) {
    for (size_t i = 0; i < GGML_MAX_SRC && !does_nothing(op); i++)
        if (op->src[i] && overlap(op->src[i], tensor)) return true;
    return may_write(op, tensor);
}

bool any_on_the_way(const Cursor *cursor, int end, const ggml_tensor *tensor,
                    bool (*may)(const ggml_tensor *, const ggml_tensor *)) {
    for (int i = cursor->at; tensor && i < end; i++)
        if (may(node_at(cursor, i), tensor)) return true;
    return false;
}

bool adds_bias(const ggml_tensor *op, int64_t columns) {
    return is_operation(op, "ADD") && !has_parameters_from(op, 0) && is_plain_f32(op->src[1]) &&
           op->ne[0] == columns && op->src[1]->ne[0] == columns && row_count(op->src[1]) == 1;
}

void take_bias(const Cursor *cursor, Step *step, int index) {
    const ggml_tensor *product = node_at(cursor, index++);
    while (index < cursor->graph->n_nodes && does_nothing(node_at(cursor, index))) index++;
    if (index == cursor->graph->n_nodes) return;
    const ggml_tensor *op = node_at(cursor, index);
    if (op->src[0] == product && op->data == product->data && have_one_layout(op, product) &&
        adds_bias(op, product->ne[0]) && is_untaken(cursor, index) &&
        owner_of(op->src[1])->op == host.op.none &&
        !any_on_the_way(cursor, index, op->src[1], may_write))
        take(cursor, step, (Member){.index = index});
}

const float *bias_after(const Step *step, size_t member) {
    const bool has_one = member + 1 < step->count && !is_product(step->nodes[member + 1]);
    return has_one ? step->nodes[member + 1]->src[1]->data : NULL;
}

Parking park(Cursor *cursor, size_t bytes, int last) {
    if (cursor->last_parked < cursor->at) cursor->spare_bytes = 0;
    if (cursor->last_parked < last) cursor->last_parked = last;
    const Parking parking = {.is_used = true, .offset = cursor->spare_bytes};
    cursor->spare_bytes += whole_lines(bytes);
    return parking;
}

/* ---- The row that copies a contiguous result from its parking to its place ---- */

static bool match_parked(Cursor *cursor, Step *step) {
    const Parking parking = cursor->parkings[cursor->at];
    if (!parking.is_used) return false;
    take(cursor, step, (Member){.index = cursor->at, .parking = parking});
    step->stages = element_count(step->nodes[0]) > MOST_PARKED_ELEMENTS;
    return true;
}

static void copy_parked(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage;
    const int64_t bytes = (int64_t)ggml.nbytes(step->nodes[0]);
    const int64_t first = share_start(bytes, work, thread);
    memcpy((char *)step->nodes[0]->data + first,
           parked_bytes(&step->members->parking, work) + first,
           share_start(bytes, work, thread + 1) - first);
}

const Operation PARKED_RESULT = {.name = "parked result",
                                 .first_nodes = "MUL_MAT SSM_CONV ADD UNARY",
                                 .match = match_parked,
                                 .run = copy_parked};
