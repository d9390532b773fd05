/* Which QDQ products lowgemm takes: a MatMul or Gemm whose B comes from a DequantizeLinear. */
#ifndef LOWGEMM_ORT_QDQ_NODE_H
#define LOWGEMM_ORT_QDQ_NODE_H

#include "qdq/weights.h"

enum { FIRST_DEQUANTIZE_VERSION = 10, LAST_DEQUANTIZE_VERSION = 28 };
enum { FIRST_PRODUCT_VERSION = 9, LAST_PRODUCT_VERSION = 13 };
enum { PRODUCT_A, PRODUCT_B, PRODUCT_C, PRODUCT_INPUTS };

enum { AXIS, BLOCK_SIZE, OUTPUT_DTYPE, TRANS_A, TRANS_B, ALPHA, BETA, QDQ_ATTRIBUTES };

/* Its pointers last as long as the graph. */
typedef struct {
    Attribute attributes[QDQ_ATTRIBUTES]; /* of both operators, which have no name in common */
    const OrtNode *dequantize; /* NULL if the node is no QDQ product; then ignore the rest */
    QdqWeights weights;
    bool biased;
} QdqNode;

extern const QdqNode default_qdq_node;

OrtStatus *read_qdq_node(const OrtNode *source, QdqNode *node, Verdict *verdict);

OrtStatus *ORT_API_CALL create_dequantize_kernel(void *shared, const OrtKernelInfo *info,
                                                 OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_matmul_kernel(void *shared, const OrtKernelInfo *info,
                                             OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_gemm_kernel(void *shared, const OrtKernelInfo *info,
                                           OrtKernelImpl **created);

#endif
