#include "qdq/weights.h"

enum { DEFAULT_BLOCK_SIZE = 32 };

const char *const qdq_input_names[QDQ_INPUTS] = {"x", "x_scale", "x_zero_point"};

/* ---- Forms ---- */

static bool is_single(const Form *form) {
    return form->rank == 0 || (form->rank == 1 && form->shape[0] == 1);
}

typedef struct {
    size_t bits;
    bool is_signed, unknown;
} CodeType;

static CodeType code_type(const QdqWeights *weights) {
    switch (weights->forms[CODES].element) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2: return (CodeType){.bits = 2};
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2: return (CodeType){.bits = 2, .is_signed = true};
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4: return (CodeType){.bits = 4};
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4: return (CodeType){.bits = 4, .is_signed = true};
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return (CodeType){.bits = 8};
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return (CodeType){.bits = 8, .is_signed = true};
    default: return (CodeType){.bits = 8, .unknown = true};
    }
}

int64_t qdq_n(const QdqWeights *weights) {
    return weights->forms[CODES].shape[!weights->transposed];
}

int64_t qdq_k(const QdqWeights *weights) {
    return weights->forms[CODES].shape[weights->transposed];
}

static bool has_axis(const QdqWeights *weights, int axis) {
    return weights->axis == axis || weights->axis == axis - 2;
}

static const char *scales_refusal(const QdqWeights *weights) {
    const Form *scales = &weights->forms[SCALES];
    const int64_t block = weights->block_size, k = qdq_k(weights);
    Form expected = {.rank = 1, .shape = {qdq_n(weights)}};
    if (!block && is_single(scales)) return NULL;
    if (!has_axis(weights, block ? weights->transposed : !weights->transposed))
        return block ? "its blocks do not run along K" : "its scales are not one for each output";
    if (block) {
        if (block < 0 || (block % MIN_BLOCK_SIZE && block < k))
            return "its block_size is no multiple of 16";
        expected = weights->forms[CODES];
        expected.shape[weights->transposed] = (k - 1) / block + 1;
    }
    return same_shape(scales, &expected) ? NULL : "its scales have the wrong shape";
}

const char *qdq_refusal(const QdqWeights *weights) {
    const Form *codes = &weights->forms[CODES], *scales = &weights->forms[SCALES],
               *zeros = &weights->forms[ZERO_POINTS];
    lowgemm_type type = LOWGEMM_F32;
    if (code_type(weights).unknown) return "its weights are not integers of 2, 4 or 8 bits";
    if (codes->rank != 2 || codes->shape[0] < 1 || codes->shape[1] < 1)
        return "its weights are no matrix, or an empty one";
    if (!to_lowgemm_type(scales->element, &type) || type == LOWGEMM_PACKED)
        return "its scales are not float, fp16 or bf16";
    if (zeros->element && (zeros->element != codes->element ||
                           !(same_shape(zeros, scales) || (is_single(zeros) && is_single(scales)))))
        return "its zero points have the wrong type or shape";
    return scales_refusal(weights);
}

/* ---- The runtime's choices ---- */

/* Whether the runtime would make a MatMulNBits of it. It runs the others in floats. */
static bool would_be_fused(const QdqWeights *weights, bool gemm) {
    const Form *scales = &weights->forms[SCALES], *zeros = &weights->forms[ZERO_POINTS];
    const int64_t block = weights->block_size;
    if (ort_is_1_24 && (gemm || !block || code_type(weights).bits != 4)) return false;
    if (weights->transposed || scales->element == ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16)
        return false;
    if (zeros->element && !same_shape(zeros, scales)) return false;
    if (block) return weights->axis == 0 && block >= MIN_BLOCK_SIZE && !(block & (block - 1));
    return scales->rank == 0 || (weights->axis == 1 && scales->shape[0] == qdq_n(weights));
}

/* A scale that covers more than the library's block is repeated. */
static int64_t choose_block_size(const QdqWeights *weights, int64_t option) {
    int64_t whole = weights->block_size, k = qdq_k(weights), block = MAX_BLOCK_SIZE;
    if (!whole || whole % MIN_BLOCK_SIZE) {
        if (option >= 0) return option ? option : DEFAULT_BLOCK_SIZE;
        whole = (k + MIN_BLOCK_SIZE - 1) / MIN_BLOCK_SIZE * MIN_BLOCK_SIZE;
        while (block > MIN_BLOCK_SIZE && block > k) block /= 2;
    }
    while (whole % block) block /= 2;
    return block;
}

void plan_qdq_layer(const QdqWeights *weights, bool gemm, Layer *layer) {
    layer->bits = (int64_t)code_type(weights).bits;
    layer->block_size = choose_block_size(weights, layer->settings->qdq.block_size);
    layer->level = would_be_fused(weights, gemm) ? layer->settings->qdq.level : 0;
}

/* ---- Packing ---- */

/* Its elements are packed with no padding between rows. */
static lowgemm_strided strided(const QdqWeights *weights, const Tensor *tensors, Part part) {
    const Form *form = &weights->forms[part];
    const size_t row = (size_t)form->shape[1];
    const Tensor tensor = tensors[part];
    if (form->rank < 2) return (lowgemm_strided){tensor.data, tensor.bytes, !is_single(form), 0};
    return (lowgemm_strided){tensor.data, tensor.bytes, weights->transposed ? row : 1,
                             weights->transposed ? 1 : row};
}

/* Products are faster without zero points, which stands for the middle of the codes' range. */
static lowgemm_strided zero_points_of(const QdqWeights *weights, const Tensor *tensors) {
    static const uint8_t zero;
    const CodeType type = code_type(weights);
    const size_t count = tensors[SCALES].bytes / float_bytes(tensors[SCALES].type);
    const unsigned middle = type.is_signed ? 0 : 1U << (type.bits - 1);
    if (!tensors[ZERO_POINTS].data && middle) return (lowgemm_strided){&zero, 1, 0, 0};
    for (size_t i = 0; tensors[ZERO_POINTS].data && i < count; i++)
        if (field_at(tensors[ZERO_POINTS].data, i, type.bits) != middle)
            return strided(weights, tensors, ZERO_POINTS);
    return (lowgemm_strided){0};
}

OrtStatus *pack_qdq_layer(const QdqWeights *weights, const Layer *layer,
                          const Tensor tensors[PARTS], Packed *packed) {
    const lowgemm_groups groups = {.struct_size = sizeof groups,
                                   .n = (size_t)layer->n,
                                   .k = (size_t)layer->k,
                                   .bits = (size_t)layer->bits,
                                   .group_size = (size_t)weights->block_size,
                                   .block_size = (size_t)layer->block_size,
                                   .codes = strided(weights, tensors, CODES),
                                   .scales = strided(weights, tensors, SCALES),
                                   .zero_points = zero_points_of(weights, tensors),
                                   .scale_type = tensors[SCALES].type,
                                   .zero_point_type = LOWGEMM_PACKED,
                                   .is_signed = code_type(weights).is_signed};
    return pack_layer(
        layer, &(lowgemm_source){.struct_size = sizeof(lowgemm_source), .groups = &groups}, packed);
}
