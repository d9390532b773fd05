/* GET_ROWS straight from a packed weight, which lets a tied embedding be held once. */
#include <math.h>

#include "messages.h"
#include "operations.h"

/* A view must consist of its tensor's whole rows. */
bool is_lookup_we_run(const Tensor *op) {
    if (op->op != host.op.get_rows || op->type != host.type.f32 || has_sources_from(op, 2) ||
        has_parameters_from(op, 0))
        return false;
    const Tensor *table = op->src[0], *owner = owner_of(table);
    for (size_t axis = 1; axis < AXES; axis++)
        if (table->nb[axis] % owner->nb[1]) return false;
    return table->type == owner->type && table->ne[0] == owner->ne[0] &&
           table->nb[0] == owner->nb[0] && offset_of_row(table, 0, 0, 0) % owner->nb[1] == 0;
}

void compute_lookup(const Worker *worker, const Tensor *op, const Matrices *matrices) {
    const Tensor *table = op->src[0], *owner = owner_of(table), *ids = op->src[1];
    ggml.barrier(worker->pool);
    for (int64_t i = worker->thread; i < element_count(ids); i += worker->threads) {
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
