/* GET_ROWS straight from a packed weight, which lets a tied embedding be held once. */
#include <math.h>

#include "ops/table.h"
#include "weights/buffer.h"

/* A view must consist of its tensor's whole rows. */
bool is_lookup_we_run(const ggml_tensor *op) {
    if (op->op != host.op.get_rows || op->type != host.type.f32 || has_sources_from(op, 2) ||
        has_parameters_from(op, 0))
        return false;
    const ggml_tensor *table = op->src[0], *owner = owner_of(table);
    for (size_t axis = 1; axis < GGML_MAX_DIMS; axis++)
        if (table->nb[axis] % owner->nb[1]) return false;
    return table->type == owner->type && table->ne[0] == owner->ne[0] &&
           table->nb[0] == owner->nb[0] && offset_of_row(table, 0, 0, 0) % owner->nb[1] == 0;
}

/* The matrices are those of the whole tensor, even if it reads a view. */
static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    Weight *weight = weight_of(op->src[0]);
    const Matrices *matrices =
        weight && is_lookup_we_run(op) ? weight_matrices(weight, &weight->shape) : NULL;
    return matrices && take_elementwise(cursor, step, matrices);
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage;
    const ggml_tensor *op = step->nodes[0], *table = op->src[0], *owner = owner_of(table);
    const ggml_tensor *ids = op->src[1];
    const Matrices *matrices = step->members->matrices;
    const int64_t end = share_start(element_count(ids), work, thread + 1);
    for (int64_t i = share_start(element_count(ids), work, thread); i < end; i++) {
        const int64_t i0 = i % ids->ne[0], i1 = i / ids->ne[0] % ids->ne[1],
                      i2 = i / ids->ne[0] / ids->ne[1];
        const int32_t id = *(const int32_t *)address(ids, i0, i1, i2, 0);
        float *values = address(op, 0, i0, i1, i2);
        if (id < 0 || id >= table->ne[1]) {
            complain("%s has no row %d", table->name, id);
            fill(values, table->ne[0], NAN);
            continue;
        }
        const size_t row = offset_of_row(table, id, i1, i2) / owner->nb[1];
        expect(
            lowgemm_dequantize_rows(matrices->stack, row, 1, values, table->ne[0] * sizeof(float)));
    }
}

const Operation LOOKUP = {.name = "look-up", .first_nodes = "GET_ROWS", .match = match, .run = run};
