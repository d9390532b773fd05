#include "qdq_weights.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_BLOCK_SIZE = 32, TILE = 64 };

const char *const qdq_input_names[QDQ_INPUTS] = {"x", "x_scale", "x_zero_point"};

/* ---- Forms ---- */

OrtStatus *read_form(const OrtTensorTypeAndShapeInfo *info, Form *form) {
    size_t rank = OTHER_RANK;
    *form = (Form){.rank = OTHER_RANK};
    if (!info) return NULL;
    TRY(ort->GetTensorElementType(info, &form->element));
    if (ort->TensorTypeAndShape_HasShape(info)) TRY(ort->GetDimensionsCount(info, &rank));
    if (rank >= OTHER_RANK) return NULL;
    form->rank = rank;
    return ort->GetDimensions(info, form->shape, rank);
}

bool same_shape(const Form *a, const Form *b) {
    return a->rank == b->rank && a->shape[0] == b->shape[0] && a->shape[1] == b->shape[1];
}

static bool is_single(const Form *form) {
    return form->rank == 0 || (form->rank == 1 && form->shape[0] == 1);
}

typedef struct {
    size_t bits;
    bool is_signed, unknown;
} CodeType;

static CodeType code_type(const QdqWeights *weights) {
    switch (weights->forms[QDQ_CODES].element) {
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
    return weights->forms[QDQ_CODES].shape[!weights->transposed];
}

int64_t qdq_k(const QdqWeights *weights) {
    return weights->forms[QDQ_CODES].shape[weights->transposed];
}

static bool has_axis(const QdqWeights *weights, int axis) {
    return weights->axis == axis || weights->axis == axis - 2;
}

static const char *scales_refusal(const QdqWeights *weights) {
    const Form *scales = &weights->forms[QDQ_SCALES];
    const int64_t block = weights->block_size, k = qdq_k(weights);
    Form expected = {.rank = 1, .shape = {qdq_n(weights)}};
    if (!block && is_single(scales)) return NULL;
    if (!has_axis(weights, block ? weights->transposed : !weights->transposed))
        return block ? "its blocks do not run along K" : "its scales are not one for each output";
    if (block) {
        if (block < 0 || (block % MIN_BLOCK_SIZE && block < k))
            return "its block_size is no multiple of 16";
        expected = weights->forms[QDQ_CODES];
        expected.shape[weights->transposed] = (k - 1) / block + 1;
    }
    return same_shape(scales, &expected) ? NULL : "its scales have the wrong shape";
}

const char *qdq_refusal(const QdqWeights *weights) {
    const Form *codes = &weights->forms[QDQ_CODES], *scales = &weights->forms[QDQ_SCALES],
               *zeros = &weights->forms[QDQ_ZERO_POINTS];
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
    const Form *scales = &weights->forms[QDQ_SCALES], *zeros = &weights->forms[QDQ_ZERO_POINTS];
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

OrtStatus *view_qdq_constant(const QdqWeights *weights, const Layer *layer, size_t index,
                             const OrtValue *value, Tensor *tensor) {
    const Form *expected = &weights->forms[index];
    const int64_t *shape = NULL;
    Form form = {0};
    TRY(ort->GetTensorElementTypeAndShapeDataReference(value, &form.element, &shape, &form.rank));
    for (size_t i = 0; i < form.rank && i < 2; i++) form.shape[i] = shape[i];
    if (form.element != expected->element || !same_shape(&form, expected))
        return fail("node '%s': %s: expected the type and shape that it has in the model",
                    layer->name, qdq_input_names[index]);
    if (!to_lowgemm_type(form.element, &tensor->type)) tensor->type = LOWGEMM_PACKED;
    TRY(ort->GetTensorSizeInBytes(value, &tensor->bytes));
    return ort->GetTensorData(value, &tensor->data);
}

/* In elements, which are packed with no padding between rows. */
typedef struct {
    size_t k, n;
} Strides;

static Strides strides_of(const Form *form, bool transposed) {
    if (form->rank < 2) return (Strides){.n = !is_single(form)};
    size_t row = (size_t)form->shape[1];
    return transposed ? (Strides){.k = 1, .n = row} : (Strides){.k = row, .n = 1};
}

static inline unsigned code_at(const uint8_t *codes, size_t index, size_t bits) {
    return (unsigned)codes[index / (8 / bits)] >> index % (8 / bits) * bits & ((1U << bits) - 1);
}

/* Flipping the top bit adds 2^(bits - 1) to a signed code and to its zero point alike. */
static unsigned sign_bit(CodeType type) {
    return (unsigned)type.is_signed << (type.bits - 1);
}

/* Goes through a tile, since neither side's columns would stay in the cache. */
static inline void gather_codes(const uint8_t *from, Strides strides, size_t bits, unsigned flip,
                                const Layer *layer, uint8_t *to, size_t row_bytes) {
    const size_t n = (size_t)layer->n, k = (size_t)layer->k, per_byte = 8 / bits;
    for (size_t first_byte = 0; first_byte < row_bytes; first_byte += TILE)
        for (size_t first_row = 0; first_row < n; first_row += TILE) {
            const size_t rows = n - first_row < TILE ? n - first_row : TILE;
            const size_t bytes = row_bytes - first_byte < TILE ? row_bytes - first_byte : TILE;
            uint8_t tile[TILE][TILE] = {{0}};
            for (size_t i = 0; i < bytes * per_byte && first_byte * per_byte + i < k; i++) {
                size_t at = (first_byte * per_byte + i) * strides.k + first_row * strides.n;
                for (size_t row = 0; row < rows; row++, at += strides.n)
                    tile[row][i / per_byte] |=
                        (uint8_t)((code_at(from, at, bits) ^ flip) << i % per_byte * bits);
            }
            for (size_t row = 0; row < rows; row++)
                memcpy(to + (first_row + row) * row_bytes + first_byte, tile[row], bytes);
        }
}

static void convert_codes(const QdqWeights *weights, const Layer *layer, const uint8_t *from,
                          uint8_t *to, size_t row_bytes) {
    const CodeType type = code_type(weights);
    const Strides strides = strides_of(&weights->forms[QDQ_CODES], weights->transposed);
    /* Each width gets its own copy of the loop, with no division left in it. */
    if (type.bits == 2) gather_codes(from, strides, 2, sign_bit(type), layer, to, row_bytes);
    if (type.bits == 4) gather_codes(from, strides, 4, sign_bit(type), layer, to, row_bytes);
    if (type.bits == 8) gather_codes(from, strides, 8, sign_bit(type), layer, to, row_bytes);
}

/* Where the scale and zero point of the first output are, for one of the library's blocks. */
static size_t block_start(const QdqWeights *weights, const Layer *layer, size_t block,
                          Strides strides) {
    if (!weights->block_size) return 0;
    return block * (size_t)layer->block_size / (size_t)weights->block_size * strides.k;
}

static void convert_scales(const QdqWeights *weights, const Layer *layer, const uint8_t *from,
                           uint8_t *to, size_t blocks, size_t size) {
    const Strides strides = strides_of(&weights->forms[QDQ_SCALES], weights->transposed);
    for (size_t block = 0; block < blocks; block++) {
        size_t at = block_start(weights, layer, block, strides);
        for (size_t row = 0; row < (size_t)layer->n; row++, at += strides.n)
            memcpy(to + (row * blocks + block) * size, from + at * size, size);
    }
}

/* False if all of them are MatMulNBits' default, without which products are faster. */
static bool convert_zero_points(const QdqWeights *weights, const Layer *layer, const uint8_t *from,
                                uint8_t *to, size_t blocks, size_t row_bytes) {
    const CodeType type = code_type(weights);
    const Strides strides = strides_of(&weights->forms[QDQ_SCALES], weights->transposed);
    bool needed = false;
    if (!from && type.is_signed) return false;
    for (size_t block = 0; block < blocks; block++) {
        size_t at = block_start(weights, layer, block, strides), bit = block * type.bits;
        for (size_t row = 0; row < (size_t)layer->n; row++, at += strides.n) {
            unsigned zero = (from ? code_at(from, at, type.bits) : 0) ^ sign_bit(type);
            to[row * row_bytes + bit / 8] |= (uint8_t)(zero << bit % 8);
            needed |= zero != 1U << (type.bits - 1);
        }
    }
    return needed;
}

OrtStatus *pack_qdq_layer(const QdqWeights *weights, Layer *layer,
                          const Tensor tensors[QDQ_INPUTS]) {
    const lowgemm_type scale_type = tensors[QDQ_SCALES].type;
    const size_t n = (size_t)layer->n, bits = (size_t)layer->bits;
    const size_t blocks = (size_t)((layer->k - 1) / layer->block_size + 1);
    const size_t scale_size = scale_type == LOWGEMM_F32 ? sizeof(float) : sizeof(uint16_t);
    const size_t code_bytes = blocks * (size_t)layer->block_size * bits / 8,
                 scale_bytes = blocks * scale_size, zero_bytes = (blocks * bits + 7) / 8;
    uint8_t *codes = calloc(n, code_bytes + scale_bytes + zero_bytes);
    if (!codes) return fail("node '%s': no memory to transpose its weights", layer->name);
    uint8_t *scales = codes + n * code_bytes, *zeros = scales + n * scale_bytes;

    Tensor nbits[INPUTS] = {[INPUT_B] = {codes, n * code_bytes, LOWGEMM_PACKED},
                            [INPUT_SCALES] = {scales, n * scale_bytes, scale_type}};
    convert_codes(weights, layer, tensors[QDQ_CODES].data, codes, code_bytes);
    convert_scales(weights, layer, tensors[QDQ_SCALES].data, scales, blocks, scale_size);
    if (convert_zero_points(weights, layer, tensors[QDQ_ZERO_POINTS].data, zeros, blocks,
                            zero_bytes))
        nbits[INPUT_ZERO_POINTS] = (Tensor){zeros, n * zero_bytes, LOWGEMM_PACKED};
    OrtStatus *status = pack_layer(layer, nbits);
    free(codes);
    return status;
}
