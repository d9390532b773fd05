/* QDQ products, a MatMul or Gemm whose B comes from a DequantizeLinear: which ones lowgemm takes.
 */
#ifndef LOWGEMM_ORT_QDQ_NODE_H
#define LOWGEMM_ORT_QDQ_NODE_H

#include "qdq_weights.h"

enum { FIRST_DEQUANTIZE_VERSION = 10, LAST_DEQUANTIZE_VERSION = 28 };
enum { FIRST_PRODUCT_VERSION = 9, LAST_PRODUCT_VERSION = 13 };
enum { PRODUCT_A, PRODUCT_B, PRODUCT_C, PRODUCT_INPUTS };

/* Its pointers last as long as the graph. */
typedef struct {
    const OrtNode *dequantize; /* NULL if the node is no QDQ product; then ignore the rest */
    const char *name;
    QdqWeights weights;
    bool biased;
    char refusal[128]; /* why lowgemm cannot run it; empty if it can */
} QdqNode;

OrtStatus *read_qdq_node(const OrtNode *source, QdqNode *node);

#endif
