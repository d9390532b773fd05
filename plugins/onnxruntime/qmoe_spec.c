#include "qmoe_spec.h"

#include "numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

const size_t qmoe_input_of[PROJECTIONS][PARTS] = {{2, 3, 4, 11}, {5, 6, 7, 12}, {8, 9, 10, 13}};

const char *const qmoe_input_names[QMOE_INPUTS] = {
    "input",           "router_probs",     "fc1_experts_weights",
    "fc1_scales",      "fc1_experts_bias", "fc2_experts_weights",
    "fc2_scales",      "fc2_experts_bias", "fc3_experts_weights",
    "fc3_scales",      "fc3_experts_bias", "fc1_zero_points",
    "fc2_zero_points", "fc3_zero_points",  "router_weights",
};

static const QmoeAttribute defaults[QMOE_ATTRIBUTES] = {
    [QMOE_K] = {"k", ORT_OP_ATTR_INT, .integer = 1},
    [QMOE_NORMALIZE] = {"normalize_routing_weights", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_SPARSE_MIXER] = {"use_sparse_mixer", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_ACTIVATION] = {"activation_type", ORT_OP_ATTR_STRING, .text = "relu"},
    [QMOE_FUSION] = {"swiglu_fusion", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_ALPHA] = {"activation_alpha", ORT_OP_ATTR_FLOAT, .real = 1},
    [QMOE_BETA] = {"activation_beta", ORT_OP_ATTR_FLOAT, .real = 0},
    [QMOE_LIMIT] = {"swiglu_limit", ORT_OP_ATTR_FLOAT, .real = INFINITY},
    [QMOE_LIMIT_AFTER] = {"swiglu_limit_after_activation", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_QUANT_TYPE] = {"quant_type", ORT_OP_ATTR_STRING, .text = "int"},
    [QMOE_PREPACKED] = {"weights_prepacked", ORT_OP_ATTR_INT, .integer = -1},
    [QMOE_BLOCK_SIZE] = {"block_size", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_LEVEL] = {"accuracy_level", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_BITS] = {"expert_weight_bits", ORT_OP_ATTR_INT, .integer = 4},
    [QMOE_FC1_BITS] = {"fc1_expert_weight_bits", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_FC2_BITS] = {"fc2_expert_weight_bits", ORT_OP_ATTR_INT, .integer = 0},
    [QMOE_FC3_BITS] = {"fc3_expert_weight_bits", ORT_OP_ATTR_INT, .integer = 0},
};

#define REFUSE(spec, ...) (REFUSE_QMOE(spec, __VA_ARGS__), false)

void start_qmoe_spec(QmoeSpec *spec) {
    *spec = (QmoeSpec){.experts = {.struct_size = sizeof spec->experts}};
    memcpy(spec->attributes, defaults, sizeof defaults);
}

OrtStatus *declare_qmoe_input(QmoeSpec *spec, size_t index, const OrtTypeInfo *type) {
    Declared *input = &spec->inputs[index];
    const OrtTensorTypeAndShapeInfo *info = NULL;
    input->present = true;
    TRY(ort->CastTypeInfoToTensorInfo(type, &info));
    TRY(ort->GetTensorElementType(info, &input->element));
    TRY(ort->GetDimensionsCount(info, &input->rank));
    return input->rank <= 3 ? ort->GetDimensions(info, input->dims, input->rank) : NULL;
}

bool is_qmoe_weight(size_t index) {
    return index > QMOE_LOGITS && index < QMOE_ROUTER_WEIGHTS;
}

/* ---- Attributes ---- */

static bool is_within(QmoeSpec *spec, QmoeAttributeId id, int64_t least, int64_t most) {
    const QmoeAttribute *attribute = &spec->attributes[id];
    if (attribute->integer >= least && attribute->integer <= most) return true;
    return REFUSE(spec, "%s is %" PRId64, attribute->name, attribute->integer);
}

static bool check_attributes(QmoeSpec *spec) {
    const char *quant_type = spec->attributes[QMOE_QUANT_TYPE].text;
    int64_t block = spec->attributes[QMOE_BLOCK_SIZE].integer;
    if (strcmp(quant_type, "int") != 0) return REFUSE(spec, "quant_type is %s", quant_type);
    if (block && (block < 16 || block > INT32_MAX || (block & (block - 1))))
        return REFUSE(spec, "block_size is %" PRId64 ", not a power of two from 16", block);
    return is_within(spec, QMOE_SPARSE_MIXER, 0, 0) && is_within(spec, QMOE_LIMIT_AFTER, 0, 0) &&
           is_within(spec, QMOE_PREPACKED, -1, 0) && is_within(spec, QMOE_NORMALIZE, 0, 1) &&
           is_within(spec, QMOE_FUSION, 0, 2);
}

static bool has_fc3(const QmoeSpec *spec) {
    for (Part part = CODES; part < PARTS; part++)
        if (spec->inputs[qmoe_input_of[FC3][part]].present) return true;
    return false;
}

/* The library reads an alpha or a limit of 0 as its default. */
static bool read_swiglu(QmoeSpec *spec) {
    static const lowgemm_fusion fusions[] = {LOWGEMM_UNFUSED, LOWGEMM_INTERLEAVED, LOWGEMM_HALVES};
    lowgemm_experts *experts = &spec->experts;
    experts->activation = LOWGEMM_SILU;
    experts->fusion = fusions[spec->attributes[QMOE_FUSION].integer];
    experts->alpha = spec->attributes[QMOE_ALPHA].real;
    experts->beta = spec->attributes[QMOE_BETA].real;
    experts->limit = spec->attributes[QMOE_LIMIT].real;
    if (has_fc3(spec) != (experts->fusion == LOWGEMM_UNFUSED))
        return REFUSE(spec, "swiglu needs either swiglu_fusion or fc3");
    if (!isnormal(experts->alpha)) return REFUSE(spec, "activation_alpha is %g", experts->alpha);
    if (!isfinite(experts->beta)) return REFUSE(spec, "activation_beta is %g", experts->beta);
    return experts->limit > 0 || REFUSE(spec, "swiglu_limit is %g", experts->limit);
}

/* As in the runtime, alpha, beta and the limit are SwiGLU's alone. */
static bool read_activation(QmoeSpec *spec) {
    static const char *const names[] = {[LOWGEMM_IDENTITY] = "identity",
                                        [LOWGEMM_SILU] = "silu",
                                        [LOWGEMM_GELU_TANH] = "gelu",
                                        [LOWGEMM_RELU] = "relu"};
    const char *name = spec->attributes[QMOE_ACTIVATION].text;
    if (!strcmp(name, "swiglu")) return read_swiglu(spec);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (!names[i] || strcmp(name, names[i]) != 0) continue;
        spec->experts.activation = (lowgemm_activation)i;
        if (has_fc3(spec) && i != LOWGEMM_SILU) return REFUSE(spec, "it has fc3 with %s", name);
        return is_within(spec, QMOE_FUSION, 0, 0);
    }
    return REFUSE(spec, "activation_type is %s", name);
}

/* ---- Inputs ---- */

static bool check_type(QmoeSpec *spec, size_t index, bool packed) {
    const Declared *input = &spec->inputs[index];
    lowgemm_type type = LOWGEMM_F32;
    if (!input->present) return true;
    if (to_lowgemm_type(input->element, &type) && (type == LOWGEMM_PACKED) == packed) return true;
    return REFUSE(spec, "its input %s has the ONNX type %d", qmoe_input_names[index],
                  (int)input->element);
}

/* `columns` is 0 for a tensor of two dimensions. */
static bool check_shape(QmoeSpec *spec, size_t index, size_t rows, size_t columns) {
    const Declared *input = &spec->inputs[index];
    const size_t count = spec->experts.count;
    if (!input->present ||
        (input->rank == (columns ? 3 : 2) && input->dims[0] == (int64_t)count &&
         input->dims[1] == (int64_t)rows && (!columns || input->dims[2] == (int64_t)columns)))
        return true;
    const char *name = qmoe_input_names[index];
    return columns ? REFUSE(spec, "its input %s is not [%zu, %zu, %zu]", name, count, rows, columns)
                   : REFUSE(spec, "its input %s is not [%zu, %zu]", name, count, rows);
}

static bool read_bits(QmoeSpec *spec, Projection projection) {
    const QmoeAttribute *bits = &spec->attributes[QMOE_FC1_BITS + projection];
    if (!bits->present) bits = &spec->attributes[QMOE_BITS];
    spec->geometry[projection].bits = (size_t)bits->integer;
    return bits->integer == 2 || bits->integer == 4 || bits->integer == 8 ||
           REFUSE(spec, "%s is %" PRId64 ", not 2, 4 or 8", bits->name, bits->integer);
}

/* By channel, an expert's zero points are packed along N. */
static bool read_projection(QmoeSpec *spec, Projection projection, size_t n, size_t k) {
    const size_t *inputs = qmoe_input_of[projection];
    Geometry *geometry = &spec->geometry[projection];
    for (Part part = CODES; part < PARTS; part++) {
        if (part <= SCALES && !spec->inputs[inputs[part]].present)
            return REFUSE(spec, "it has no %s", qmoe_input_names[inputs[part]]);
        if (!check_type(spec, inputs[part], part == CODES || part == ZERO_POINTS)) return false;
    }
    if (!read_bits(spec, projection)) return false;
    const size_t per_byte = 8 / geometry->bits;
    if (k % per_byte) return REFUSE(spec, "rows of %zu weights are not whole bytes", k);
    geometry->n = n;
    geometry->k = k;
    if (spec->inputs[inputs[SCALES]].rank == 3)
        geometry->block_size = (size_t)spec->attributes[QMOE_BLOCK_SIZE].integer;
    const size_t blocks = geometry->block_size ? divide_up(k, geometry->block_size) : 0;
    return check_shape(spec, inputs[CODES], n, k / per_byte) &&
           check_shape(spec, inputs[SCALES], n, blocks) &&
           check_shape(spec, inputs[BIASES], n, 0) &&
           check_shape(spec, inputs[ZERO_POINTS], blocks ? n : divide_up(n, per_byte),
                       divide_up(blocks, per_byte));
}

/* fc2 alone tells all three sizes. */
static bool read_projections(QmoeSpec *spec) {
    const Declared *fc2 = &spec->inputs[qmoe_input_of[FC2][CODES]];
    if (fc2->rank != 3 || fc2->dims[0] < 1 || fc2->dims[1] < 1 || fc2->dims[2] < 1)
        return REFUSE(spec, "its input fc2_experts_weights is not a stack of matrices");
    if (!read_bits(spec, FC2) || !is_within(spec, QMOE_K, 1, fc2->dims[0])) return false;
    spec->experts.count = (size_t)fc2->dims[0];
    spec->experts.used = (size_t)spec->attributes[QMOE_K].integer;
    const size_t hidden = (size_t)fc2->dims[1];
    const size_t inter = (size_t)fc2->dims[2] * 8 / spec->geometry[FC2].bits;
    if (!read_projection(spec, FC1, spec->experts.fusion ? 2 * inter : inter, hidden) ||
        !read_projection(spec, FC2, hidden, inter))
        return false;
    if (has_fc3(spec)) return read_projection(spec, FC3, inter, hidden);
    if (!spec->experts.fusion || !spec->attributes[QMOE_FC3_BITS].present) return true;
    const int64_t fused_bits = (int64_t)spec->geometry[FC1].bits;
    return is_within(spec, QMOE_FC3_BITS, fused_bits, fused_bits);
}

bool interpret_qmoe(QmoeSpec *spec) {
    return check_attributes(spec) && read_activation(spec) && check_type(spec, QMOE_X, false) &&
           read_projections(spec);
}

bool runtime_has_kernel(const QmoeSpec *spec) {
    return spec->experts.fusion != LOWGEMM_HALVES && !has_fc3(spec) &&
           spec->geometry[FC1].bits == spec->geometry[FC2].bits &&
           spec->inputs[QMOE_X].element != ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
}
