/* MatMulNBits nodes: which ones lowgemm takes, and the Add that may follow. */
#ifndef LOWGEMM_ORT_NODE_H
#define LOWGEMM_ORT_NODE_H

#include "host.h"

#define OPERATOR_DOMAIN "com.microsoft"
#define OPERATOR_TYPE "MatMulNBits"

enum { FIRST_ADD_VERSION = 7, LAST_ADD_VERSION = 14 };
enum { MIN_BLOCK_SIZE = 16, MAX_BLOCK_SIZE = 256 };
enum { INPUT_A, INPUT_B, INPUT_SCALES, INPUT_ZERO_POINTS, INPUT_G_IDX, INPUT_BIAS, INPUTS };
enum { ATTR_K, ATTR_N, ATTR_BITS, ATTR_BLOCK_SIZE, ATTR_LEVEL, ATTR_PREPACKED, ATTRIBUTES };

typedef struct {
    const char *name;
    int64_t fallback;
} Attribute;

extern const Attribute known_attributes[ATTRIBUTES];
extern const char *const input_names[INPUTS];

/* Its pointers last as long as the graph. */
typedef struct {
    const char *name;
    int64_t attributes[ATTRIBUTES];
    const OrtValueInfo *inputs[INPUTS]; /* NULL where absent */
    char refusal[128];                  /* why lowgemm cannot run it; empty if it can */
} Node;

OrtStatus *is_matmul_nbits(const OrtNode *source, bool *answer);

/* Whether its domain is none of the runtime's own, like that of a model's function. */
OrtStatus *may_call_function(const OrtNode *source, bool *answer);

bool is_block_size(int64_t block);

bool suits_input(size_t index, lowgemm_type type);

OrtStatus *read_node(const OrtNode *source, Node *node);

/* Gives the product's only reader if that is an Add of a constant [n] that can be folded, or NULL.
 */
OrtStatus *find_add(const OrtNode *source, int64_t n, const OrtNode **add);

#endif
