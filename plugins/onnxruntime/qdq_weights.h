/* The constants of a DequantizeLinear, and the same weights in MatMulNBits' layout. */
#ifndef LOWGEMM_ORT_QDQ_WEIGHTS_H
#define LOWGEMM_ORT_QDQ_WEIGHTS_H

#include "layer.h"

enum { QDQ_CODES, QDQ_SCALES, QDQ_ZERO_POINTS, QDQ_INPUTS };
enum { DEFAULT_AXIS = 1, OTHER_RANK = 3 };

/* A tensor's type and shape. All zeros where it is absent. */
typedef struct {
    ONNXTensorElementDataType element;
    size_t rank; /* OTHER_RANK if it is above 2, or unknown */
    int64_t shape[2];
} Form;

typedef struct {
    Form forms[QDQ_INPUTS];
    int64_t axis, block_size; /* the attributes */
    bool transposed;          /* the codes are [N][K], not [K][N] */
} QdqWeights;

extern const char *const qdq_input_names[QDQ_INPUTS];

OrtStatus *read_form(const OrtTensorTypeAndShapeInfo *info, Form *form);
bool same_shape(const Form *a, const Form *b);

int64_t qdq_n(const QdqWeights *weights);
int64_t qdq_k(const QdqWeights *weights);

/* Why they have no exact form in the library, or NULL. The rest is for weights that have one. */
const char *qdq_refusal(const QdqWeights *weights);

/* Sets the layer's bits, and the block size and level that the runtime would run it with. */
void plan_qdq_layer(const QdqWeights *weights, bool gemm, Layer *layer);

/* Fails unless the value has the form that the model gave it. */
OrtStatus *view_qdq_constant(const QdqWeights *weights, const Layer *layer, size_t index,
                             const OrtValue *value, Tensor *tensor);

/* Like pack_layer. */
OrtStatus *pack_qdq_layer(const QdqWeights *weights, Layer *layer,
                          const Tensor tensors[QDQ_INPUTS]);

#endif
