/* The MUL that weights each expert's row by one number. ggml takes that broadcast an element at a
 * time, which costs a tenth of a prompt. One multiplication has the same bits anywhere. */
#include "ops/table.h"

static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    return op->src[1]->ne[0] == 1 && !has_sources_from(op, 2) && !has_parameters_from(op, 0) &&
           is_plain_f32(op) && is_plain_f32(op->src[0]) && is_plain_f32(op->src[1]) &&
           take_elementwise(cursor, step, NULL);
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage;
    const ggml_tensor *op = step->nodes[0], *weights = op->src[1];
    const int64_t length = op->ne[0], *ne = weights->ne;
    const int64_t end = share_start(row_count(op), work, thread + 1);
    for (int64_t row = share_start(row_count(op), work, thread); row < end; row++) {
        const int64_t i1 = row % op->ne[1], i2 = row / op->ne[1] % op->ne[2],
                      i3 = row / op->ne[1] / op->ne[2];
        const float weight =
            *(const float *)address(weights, 0, i1 % ne[1], i2 % ne[2], i3 % ne[3]);
        const float *from = address(op->src[0], 0, i1, i2, i3);
        float *to = address(op, 0, i1, i2, i3);
        for (int64_t i = 0; i < length; i++) to[i] = from[i] * weight;
    }
}

const Operation WEIGHTING = {.name = "weighting", .first_nodes = "MUL", .match = match, .run = run};
