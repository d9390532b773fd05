/* The MUL that weights each expert's row by one number. ggml takes that broadcast an element at a
 * time, which costs a tenth of a prompt. One multiplication has the same bits anywhere. */
#include "operations.h"

static bool is_plain_f32(const Tensor *tensor) {
    return tensor->type == host.type.f32 && has_dense_rows(tensor);
}

bool is_weighting(const Tensor *op) {
    if (op->op != host.op.mul || op->src[1]->ne[0] != 1 || has_sources_from(op, 2)) return false;
    return !has_parameters_from(op, 0) && is_plain_f32(op) && is_plain_f32(op->src[0]) &&
           is_plain_f32(op->src[1]);
}

void compute_weighting(const Worker *worker, const Tensor *op) {
    const Tensor *weights = op->src[1];
    const int64_t rows = row_count(op), length = op->ne[0], *ne = weights->ne;
    const int64_t end = rows * (worker->thread + 1) / worker->threads;
    for (int64_t row = rows * worker->thread / worker->threads; row < end; row++) {
        const int64_t i1 = row % op->ne[1], i2 = row / op->ne[1] % op->ne[2],
                      i3 = row / op->ne[1] / op->ne[2];
        const float weight =
            *(const float *)address(weights, 0, i1 % ne[1], i2 % ne[2], i3 % ne[3]);
        const float *from = address(op->src[0], 0, i1, i2, i3);
        float *to = address(op, 0, i1, i2, i3);
        for (int64_t i = 0; i < length; i++) to[i] = from[i] * weight;
    }
}
