/* MatMulNBits nodes: which ones lowgemm takes, and the Add that may follow. */
#ifndef LOWGEMM_ORT_NBITS_NODE_H
#define LOWGEMM_ORT_NBITS_NODE_H

#include "host/graph.h"

#define NBITS_TYPE "MatMulNBits"

enum { FIRST_ADD_VERSION = 7, LAST_ADD_VERSION = 14 };
enum { INPUT_A, INPUT_B, INPUT_SCALES, INPUT_ZERO_POINTS, INPUT_G_IDX, INPUT_BIAS, INPUTS };
enum { ATTR_K, ATTR_N, ATTR_BITS, ATTR_BLOCK_SIZE, ATTR_LEVEL, ATTR_PREPACKED, ATTRIBUTES };

/* Its pointers last as long as the graph. */
typedef struct {
    Attribute attributes[ATTRIBUTES];
    const OrtValueInfo *inputs[INPUTS];
} NbitsNode;

extern const NbitsNode default_nbits_node;
extern const char *const input_names[INPUTS];

bool suits_input(size_t index, lowgemm_type type);

OrtStatus *read_nbits_node(const OrtNode *source, NbitsNode *node, Verdict *verdict);

/* Gives the product's only reader if that is an Add of a constant [n] that can be folded. */
OrtStatus *find_add(const OrtNode *source, int64_t n, const OrtNode **add);

#endif
