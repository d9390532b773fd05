/* A copy from F32 to F16, as of the keys and values of an encoder. The host's node converts an
 * element at a time, though it has a routine for whole rows. */
#include "ops/table.h"

static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at), *from = op->src[0];
    return ggml.cpu_fp32_to_fp16 && is_plain_f32(from) && op->type == host.type.f16 &&
           has_plain_rows(op) && have_one_shape(op, from) && !has_parameters_from(op, 0) &&
           !overlap(op, from) && take_elementwise(cursor, step, NULL);
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage;
    const ggml_tensor *op = step->nodes[0], *from = op->src[0];
    const int64_t end = share_start(row_count(from), work, thread + 1);
    for (int64_t row = share_start(row_count(from), work, thread); row < end;) {
        const char *floats = (const char *)row_at(from, row);
        char *halves = (char *)row_at(op, row);
        for (int64_t left = least(from->ne[1] - row % from->ne[1], end - row); left--; row++) {
            ggml.cpu_fp32_to_fp16((const float *)floats, (uint16_t *)halves, op->ne[0]);
            floats += from->nb[1];
            halves += op->nb[1];
        }
    }
}

const Operation NARROWING = {.name = "narrowing", .first_nodes = "CPY", .match = match, .run = run};
