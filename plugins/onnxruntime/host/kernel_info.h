/* Questions about a node, asked as its kernel is made. */
#ifndef LOWGEMM_ORT_KERNEL_INFO_H
#define LOWGEMM_ORT_KERNEL_INFO_H

#include "host/graph.h"

enum { NAME_BYTES = 128 };

typedef enum { NODE_NAME, INPUT_NAME, OUTPUT_NAME } NameKind;

/* The caller frees the name, even if this fails. */
OrtStatus *copy_name(const OrtKernelInfo *info, NameKind kind, size_t index, char **name);

OrtStatus *input_is_present(const OrtKernelInfo *info, size_t index, bool *answer);

/* Cut short, for messages. */
OrtStatus *get_node_name(const OrtKernelInfo *info, char name[NAME_BYTES]);

OrtStatus *get_input_form(const OrtKernelInfo *info, size_t index, Form *form);

/* They come with their defaults. */
void get_attributes(const OrtKernelInfo *info, Attribute *attributes, size_t count);

/* NULL unless the input is a constant of the node's own graph. */
const OrtValue *own_constant(const OrtKernelInfo *info, size_t index);

#endif
