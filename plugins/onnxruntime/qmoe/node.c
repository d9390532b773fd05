#include "qmoe/node.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define PARTS_OF(fc)                                                                               \
    {                                                                                              \
        QMOE_##fc##_experts_weights, QMOE_##fc##_scales, QMOE_##fc##_zero_points,                  \
            QMOE_##fc##_experts_bias                                                               \
    }
const size_t qmoe_input_of[PROJECTIONS][PARTS] = {PARTS_OF(fc1), PARTS_OF(fc2), PARTS_OF(fc3)};

const char *const qmoe_input_names[QMOE_INPUTS] = {
#define INPUT(name) #name,
#define ATTRIBUTE(...)
#include "qmoe/schema.def"
};

const QmoeSpec default_qmoe_spec = {.experts = {.struct_size = sizeof(lowgemm_experts)},
                                    .attributes = {
#define INPUT(name)
#define ATTRIBUTE(its_name, its_type, fallback)                                                    \
    {.name = #its_name, .type = ORT_OP_ATTR_##its_type, fallback},
#include "qmoe/schema.def"
                                    }};

#define DECLINE(spec, ...) ((void)REFUSE(&(spec)->verdict, __VA_ARGS__), false)

/* ---- Attributes ---- */

static bool is_within(QmoeSpec *spec, QmoeAttributeId id, int64_t least, int64_t most) {
    const Attribute *attribute = &spec->attributes[id];
    if (attribute->integer >= least && attribute->integer <= most) return true;
    return DECLINE(spec, "%s is %" PRId64, attribute->name, attribute->integer);
}

static bool check_attributes(QmoeSpec *spec) {
    const char *quant_type = spec->attributes[QMOE_quant_type].text;
    int64_t block = spec->attributes[QMOE_block_size].integer;
    if (strcmp(quant_type, "int") != 0) return DECLINE(spec, "quant_type is %s", quant_type);
    if (block && (block < 16 || block > INT32_MAX || (block & (block - 1))))
        return DECLINE(spec, "block_size is %" PRId64 ", not a power of two from 16", block);
    return is_within(spec, QMOE_use_sparse_mixer, 0, 0) &&
           is_within(spec, QMOE_swiglu_limit_after_activation, 0, 0) &&
           is_within(spec, QMOE_weights_prepacked, -1, 0) &&
           is_within(spec, QMOE_normalize_routing_weights, 0, 1) &&
           is_within(spec, QMOE_swiglu_fusion, 0, 2);
}

static bool has_fc3(const QmoeSpec *spec) {
    for (Part part = CODES; part < PARTS; part++)
        if (spec->inputs[qmoe_input_of[FC3][part]].element) return true;
    return false;
}

/* The library reads an alpha or a limit of 0 as its default. */
static bool read_swiglu(QmoeSpec *spec) {
    static const lowgemm_fusion fusions[] = {LOWGEMM_UNFUSED, LOWGEMM_INTERLEAVED, LOWGEMM_HALVES};
    lowgemm_experts *experts = &spec->experts;
    experts->activation = LOWGEMM_SILU;
    experts->fusion = fusions[spec->attributes[QMOE_swiglu_fusion].integer];
    experts->alpha = spec->attributes[QMOE_activation_alpha].real;
    experts->beta = spec->attributes[QMOE_activation_beta].real;
    experts->limit = spec->attributes[QMOE_swiglu_limit].real;
    if (has_fc3(spec) != (experts->fusion == LOWGEMM_UNFUSED))
        return DECLINE(spec, "swiglu needs either swiglu_fusion or fc3");
    if (!isnormal(experts->alpha)) return DECLINE(spec, "activation_alpha is %g", experts->alpha);
    if (!isfinite(experts->beta)) return DECLINE(spec, "activation_beta is %g", experts->beta);
    return experts->limit > 0 || DECLINE(spec, "swiglu_limit is %g", experts->limit);
}

/* As in the runtime, alpha, beta and the limit are SwiGLU's alone. */
static bool read_activation(QmoeSpec *spec) {
    static const char *const names[] = {[LOWGEMM_IDENTITY] = "identity",
                                        [LOWGEMM_SILU] = "silu",
                                        [LOWGEMM_GELU_TANH] = "gelu",
                                        [LOWGEMM_RELU] = "relu"};
    const char *name = spec->attributes[QMOE_activation_type].text;
    if (!strcmp(name, "swiglu")) return read_swiglu(spec);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (!names[i] || strcmp(name, names[i]) != 0) continue;
        spec->experts.activation = (lowgemm_activation)i;
        if (has_fc3(spec) && i != LOWGEMM_SILU) return DECLINE(spec, "it has fc3 with %s", name);
        return is_within(spec, QMOE_swiglu_fusion, 0, 0);
    }
    return DECLINE(spec, "activation_type is %s", name);
}

/* ---- Inputs ---- */

static bool check_type(QmoeSpec *spec, size_t index, bool packed) {
    const Form *input = &spec->inputs[index];
    lowgemm_type type = LOWGEMM_F32;
    if (!input->element) return true;
    if (to_lowgemm_type(input->element, &type) && (type == LOWGEMM_PACKED) == packed) return true;
    return DECLINE(spec, "its input %s has the ONNX type %d", qmoe_input_names[index],
                   (int)input->element);
}

/* `columns` is 0 for a tensor of two dimensions. */
static bool check_shape(QmoeSpec *spec, size_t index, size_t rows, size_t columns) {
    const Form *input = &spec->inputs[index];
    const size_t count = spec->experts.count;
    if (!input->element ||
        (input->rank == (columns ? 3 : 2) && input->shape[0] == (int64_t)count &&
         input->shape[1] == (int64_t)rows && (!columns || input->shape[2] == (int64_t)columns)))
        return true;
    const char *name = qmoe_input_names[index];
    return columns
               ? DECLINE(spec, "its input %s is not [%zu, %zu, %zu]", name, count, rows, columns)
               : DECLINE(spec, "its input %s is not [%zu, %zu]", name, count, rows);
}

static bool read_bits(QmoeSpec *spec, Projection projection) {
    const Attribute *bits = &spec->attributes[QMOE_fc1_expert_weight_bits + projection];
    if (!bits->present) bits = &spec->attributes[QMOE_expert_weight_bits];
    spec->geometry[projection].bits = (size_t)bits->integer;
    return bits->integer == 2 || bits->integer == 4 || bits->integer == 8 ||
           DECLINE(spec, "%s is %" PRId64 ", not 2, 4 or 8", bits->name, bits->integer);
}

/* By channel, an expert's zero points are packed along N. */
static bool read_projection(QmoeSpec *spec, Projection projection, size_t n, size_t k) {
    const size_t *inputs = qmoe_input_of[projection];
    Geometry *geometry = &spec->geometry[projection];
    for (Part part = CODES; part < PARTS; part++) {
        if (part <= SCALES && !spec->inputs[inputs[part]].element)
            return DECLINE(spec, "it has no %s", qmoe_input_names[inputs[part]]);
        if (!check_type(spec, inputs[part], part == CODES || part == ZERO_POINTS)) return false;
    }
    if (!read_bits(spec, projection)) return false;
    const size_t per_byte = 8 / geometry->bits;
    if (k % per_byte) return DECLINE(spec, "rows of %zu weights are not whole bytes", k);
    geometry->n = n;
    geometry->k = k;
    if (spec->inputs[inputs[SCALES]].rank == 3)
        geometry->block_size = (size_t)spec->attributes[QMOE_block_size].integer;
    const size_t blocks = geometry->block_size ? divide_up(k, geometry->block_size) : 0;
    return check_shape(spec, inputs[CODES], n, k / per_byte) &&
           check_shape(spec, inputs[SCALES], n, blocks) &&
           check_shape(spec, inputs[BIASES], n, 0) &&
           check_shape(spec, inputs[ZERO_POINTS], blocks ? n : divide_up(n, per_byte),
                       divide_up(blocks, per_byte));
}

/* fc2 alone tells all three sizes. */
static bool read_projections(QmoeSpec *spec) {
    const Form *fc2 = &spec->inputs[qmoe_input_of[FC2][CODES]];
    if (fc2->rank != 3 || fc2->shape[0] < 1 || fc2->shape[1] < 1 || fc2->shape[2] < 1)
        return DECLINE(spec, "its input fc2_experts_weights is not a stack of matrices");
    if (!read_bits(spec, FC2) || !is_within(spec, QMOE_k, 1, fc2->shape[0])) return false;
    spec->experts.count = (size_t)fc2->shape[0];
    spec->experts.used = (size_t)spec->attributes[QMOE_k].integer;
    const size_t hidden = (size_t)fc2->shape[1];
    const size_t inter = (size_t)fc2->shape[2] * 8 / spec->geometry[FC2].bits;
    if (!read_projection(spec, FC1, spec->experts.fusion ? 2 * inter : inter, hidden) ||
        !read_projection(spec, FC2, hidden, inter))
        return false;
    if (has_fc3(spec)) return read_projection(spec, FC3, inter, hidden);
    if (!spec->experts.fusion || !spec->attributes[QMOE_fc3_expert_weight_bits].present)
        return true;
    const int64_t fused_bits = (int64_t)spec->geometry[FC1].bits;
    return is_within(spec, QMOE_fc3_expert_weight_bits, fused_bits, fused_bits);
}

bool interpret_qmoe(QmoeSpec *spec) {
    return check_attributes(spec) && read_activation(spec) && check_type(spec, QMOE_input, false) &&
           read_projections(spec);
}

OrtStatus *read_qmoe_node(const OrtNode *source, QmoeSpec *spec) {
    const OrtValueInfo *inputs[QMOE_INPUTS] = {0};
    Verdict *verdict = &spec->verdict;
    *spec = default_qmoe_spec;
    TRY(read_node(source, &(Schema){1, 1, spec->attributes, QMOE_ATTRIBUTES, inputs, QMOE_INPUTS},
                  verdict));
    for (size_t i = 0; i < QMOE_INPUTS && !*verdict->refusal; i++) {
        bool constant = false;
        if (!inputs[i]) continue;
        TRY(ort->ValueInfo_IsConstantInitializer(inputs[i], &constant));
        if (!constant && i > QMOE_router_probs && i < QMOE_router_weights)
            return REFUSE(verdict, "its input %s is not constant", qmoe_input_names[i]);
        TRY(form_of(inputs[i], &spec->inputs[i]));
    }
    if (!*verdict->refusal) interpret_qmoe(spec);
    return NULL;
}

bool runtime_has_kernel(const QmoeSpec *spec) {
    return spec->experts.fusion != LOWGEMM_HALVES && !has_fc3(spec) &&
           spec->geometry[FC1].bits == spec->geometry[FC2].bits &&
           spec->inputs[QMOE_input].element != ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
}
