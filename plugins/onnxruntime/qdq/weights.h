/* The constants of a DequantizeLinear. */
#ifndef LOWGEMM_ORT_QDQ_WEIGHTS_H
#define LOWGEMM_ORT_QDQ_WEIGHTS_H

#include "nbits/layer.h"

enum { QDQ_INPUTS = BIASES }; /* its inputs are the parts before that */

typedef struct {
    Form forms[QDQ_INPUTS];
    int64_t axis, block_size; /* the attributes */
    bool transposed;          /* the codes are [N][K], not [K][N] */
} QdqWeights;

extern const char *const qdq_input_names[QDQ_INPUTS];

int64_t qdq_n(const QdqWeights *weights);
int64_t qdq_k(const QdqWeights *weights);

/* Why they have no exact form in the library, or NULL. The rest is for weights that have one. */
const char *qdq_refusal(const QdqWeights *weights);

/* Sets the layer's bits, and the block size and level that the runtime would run it with. */
void plan_qdq_layer(const QdqWeights *weights, bool gemm, Layer *layer);

OrtStatus *pack_qdq_layer(const QdqWeights *weights, const Layer *layer,
                          const Tensor tensors[PARTS], Packed *packed);

#endif
