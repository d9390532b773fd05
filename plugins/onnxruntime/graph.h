/* Questions about a graph's nodes and values, asked before nodes are claimed. */
#ifndef LOWGEMM_ORT_GRAPH_H
#define LOWGEMM_ORT_GRAPH_H

#include "host.h"

#include <stdio.h>

/* Notes why lowgemm cannot run a node. That is an answer, so it gives no error. */
#define REFUSE(node, ...) (snprintf((node)->refusal, sizeof(node)->refusal, __VA_ARGS__), NULL)

OrtStatus *is_operator(const OrtNode *source, const char *domain, const char *type, bool *answer);

/* False if another provider has claimed the node. */
OrtStatus *is_available(const OrtNode *source, bool *answer);

OrtStatus *tensor_info(const OrtValueInfo *value, const OrtTensorTypeAndShapeInfo **info);

/* Gives the one node that reads the node's one output, and at which input; or NULL. */
OrtStatus *sole_reader(const OrtNode *source, const OrtNode **reader, int64_t *input);

/* Whether it is a constant vector of that length, and not an outer graph's. */
OrtStatus *is_own_vector(const OrtValueInfo *value, int64_t length, bool *answer);

#endif
