// GET_ROWS straight from a packed weight, which lets a tied embedding be held once.
#include "adapter.hpp"

#include <algorithm>
#include <cmath>

namespace {

const ggml_tensor &owner_of(const ggml_tensor &use) {
    return use.view_src ? *use.view_src : use;
}

} // namespace

// A view must consist of its tensor's whole rows.
bool is_lookup_we_run(const ggml_tensor *op) {
    if (op->op != GGML_OP_GET_ROWS || op->type != GGML_TYPE_F32) return false;
    const ggml_tensor &table = *op->src[0], &owner = owner_of(table);
    const auto on_a_row = [&](size_t offset) { return offset % owner.nb[1] == 0; };
    return table.type == owner.type && table.ne[0] == owner.ne[0] && table.nb[0] == owner.nb[0] &&
           on_a_row(offset_of_row(table, 0, 0, 0)) &&
           std::all_of(table.nb + 1, table.nb + GGML_MAX_DIMS, on_a_row);
}

void compute_lookup(const ggml_compute_params &params, const ggml_tensor *op,
                    const Matrices &matrices) {
    const ggml_tensor &table = *op->src[0], &owner = owner_of(table), *ids = op->src[1];
    host().barrier(params.threadpool);
    for (int64_t i = params.ith; i < ggml_nelements(ids); i += params.nth) {
        const int64_t i0 = i % ids->ne[0], i1 = i / ids->ne[0] % ids->ne[1],
                      i2 = i / ids->ne[0] / ids->ne[1];
        const int32_t id = *reinterpret_cast<const int32_t *>(address(ids, i0, i1, i2, 0));
        auto *values = reinterpret_cast<float *>(address(op, 0, i0, i1, i2));
        if (id < 0 || id >= table.ne[1]) {
            GGML_LOG_ERROR("lowgemm: %s has no row %d\n", table.name, id);
            std::fill_n(values, table.ne[0], NAN);
            continue;
        }
        const size_t row = offset_of_row(table, id, i1, i2) / owner.nb[1];
        expect(lowgemm_dequantize_rows(matrices[row / owner.ne[1]].get(), row % owner.ne[1], 1,
                                       values, table.ne[0] * sizeof(float)));
    }
}
