/* Questions about a graph's nodes and values, asked before nodes are claimed. */
#ifndef LOWGEMM_ORT_GRAPH_H
#define LOWGEMM_ORT_GRAPH_H

#include "host/host.h"

#include <stdio.h>

/* Why lowgemm cannot run a node; empty if it can. That is an answer, so it gives no error. */
typedef struct {
    char refusal[160];
} Verdict;

#define REFUSE(verdict, ...)                                                                       \
    (snprintf((verdict)->refusal, sizeof(verdict)->refusal, __VA_ARGS__), NULL)

typedef struct {
    const char *name;
    OrtOpAttrType type;
    bool present; /* the runtime fills in the defaults of its own schema */
    int64_t integer;
    float real;
    char text[32];
} Attribute;

/* All that we know of an operator, and where a node's go. */
typedef struct {
    int first_version, last_version;
    Attribute *attributes; /* with their defaults */
    size_t attribute_count;
    const OrtValueInfo **inputs; /* NULL where absent */
    size_t input_count;
} Schema;

/* A node is taken only if every part of it is known: a later runtime may add attributes or inputs
 * that change its meaning. */
OrtStatus *read_node(const OrtNode *source, const Schema *schema, Verdict *verdict);

enum { OTHER_RANK = 4 };

/* A tensor's type and shape. All zeros where it is absent. */
typedef struct {
    ONNXTensorElementDataType element;
    size_t rank; /* OTHER_RANK if it is higher, or unknown */
    int64_t shape[OTHER_RANK - 1];
} Form;

OrtStatus *read_form(const OrtTypeInfo *type, Form *form);
OrtStatus *form_of(const OrtValueInfo *value, Form *form);
bool same_shape(const Form *a, const Form *b);

/* AddInitializer may have brought any type and shape. Integers of any width come as PACKED. */
OrtStatus *view_as_declared(const char *node, const char *input, const Form *declared,
                            const OrtValue *value, Tensor *tensor);

OrtStatus *is_operator(const OrtNode *source, const char *domain, const char *type, bool *answer);

/* False if another provider has claimed the node. */
OrtStatus *is_available(const OrtNode *source, bool *answer);

/* Gives the one node that reads the node's one output, and at which input; or NULL. */
OrtStatus *sole_reader(const OrtNode *source, const OrtNode **reader, int64_t *input);

/* Whether it is a constant vector of that length, and not an outer graph's. */
OrtStatus *is_own_vector(const OrtValueInfo *value, int64_t length, bool *answer);

#endif
