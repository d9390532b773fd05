/* A GLU or an activation that is not joined with the nodes before it. It has the bits of one that
 * is, so no result depends on what else reads those, or on where a callback cuts the graph. */
#include <math.h>

#include "ops/table.h"

static const struct {
    const char *alone, *gated;
    lowgemm_activation activation;
    float alpha;
} KINDS[] = {{"SILU", "SWIGLU", LOWGEMM_SILU, 0},
             {"GELU", "GEGLU", LOWGEMM_GELU_TANH, 0},
             {"GELU_ERF", "GEGLU_ERF", LOWGEMM_GELU, 0},
             {"GELU_QUICK", "GEGLU_QUICK", LOWGEMM_SILU, 1.702F},
             {"", "REGLU", LOWGEMM_RELU, 0}};

static bool read_kind(const char *name, bool is_gated, lowgemm_experts *experts) {
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (!strcmp(name, is_gated ? KINDS[i].gated : KINDS[i].alone)) {
            experts->activation = KINDS[i].activation;
            experts->alpha = KINDS[i].alpha;
            return true;
        }
    return false;
}

static bool read_gpt_oss_form(const ggml_tensor *op, lowgemm_experts *experts) {
    experts->activation = LOWGEMM_SILU;
    experts->alpha = float_parameter(op, GLU_ALPHA);
    experts->limit = float_parameter(op, GLU_LIMIT);
    experts->beta = 1;
    return !has_parameters_from(op, GLU_PARAMETERS) && isnormal(experts->alpha) &&
           experts->limit > 0;
}

bool read_glu(const ggml_tensor *op, lowgemm_experts *experts) {
    if (has_sources_from(op, 2) || !is_plain_f32(op) || !is_plain_f32(op->src[0]) ||
        (op->src[1] && !is_plain_f32(op->src[1])))
        return false;
    const char *name = ggml.op_desc(op);
    if (read_kind(name, true, experts)) return !has_parameters_from(op, GLU_ALPHA);
    return !strcmp(name, "SWIGLU_OAI") && read_gpt_oss_form(op, experts);
}

static bool read_unary(const ggml_tensor *op, lowgemm_experts *experts) {
    return read_kind(ggml.op_desc(op), false, experts) && !has_parameters_from(op, 1) &&
           is_plain_f32(op) && is_plain_f32(op->src[0]);
}

bool is_silu(const ggml_tensor *op) {
    return !strcmp(ggml.op_desc(op), "SILU") && read_unary(op, &(lowgemm_experts){0});
}

static bool is_apart_or_in_place(const ggml_tensor *op, const ggml_tensor *input) {
    return !input || !overlap(op, input) || (op->data == input->data && have_one_layout(op, input));
}

static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    return (is_operation(op, "GLU") ? read_glu : read_unary)(op, &(lowgemm_experts){0}) &&
           is_apart_or_in_place(op, op->src[0]) && is_apart_or_in_place(op, op->src[1]) &&
           take_elementwise(cursor, step, NULL);
}

/* In a GLU without a second source, each row holds both. */
static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage;
    const ggml_tensor *op = step->nodes[0], *second = op->src[1];
    lowgemm_experts experts = {.struct_size = sizeof experts};
    const bool is_gated = !read_unary(op, &experts) && read_glu(op, &experts);
    const int64_t width = op->ne[0], end = share_start(element_count(op), work, thread + 1);
    const int64_t gate_at = is_gated && !second && op->op_params[GLU_SWAPPED] ? width : 0;
    for (int64_t at = share_start(element_count(op), work, thread); at < end;) {
        const int64_t row = at / width, first = at % width;
        const size_t count = least(width - first, end - at);
        const float *from = row_at(op->src[0], row) + first;
        const float *up = second     ? row_at(second, row) + first
                          : is_gated ? from + width - gate_at
                                     : NULL;
        expect(lowgemm_activate(&experts, from + gate_at, up, count, row_at(op, row) + first));
        at += (int64_t)count;
    }
}

const Operation ACTIVATION = {
    .name = "activation", .first_nodes = "GLU UNARY", .match = match, .run = run};
