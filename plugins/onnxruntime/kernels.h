/* The provider's two kernels, and what they share.
 *
 * Nodes are never fused and compiled. A compiled node is shown the model's constants before
 * AddInitializer has replaced them, cannot be saved, and costs a walk of the whole graph. A kernel
 * gets the values that the session really has. So a folded Add keeps a kernel of its own, which
 * lends its constant to the product's and then only passes the sum on. */
#ifndef LOWGEMM_ORT_KERNELS_H
#define LOWGEMM_ORT_KERNELS_H

#include "directory.h"
#include "settings.h"

/* One session's, and given to each kernel's creator. */
typedef struct {
    Settings settings;
    Directory products;
} Shared;

OrtStatus *ORT_API_CALL create_product_kernel(void *shared, const OrtKernelInfo *info,
                                              OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_add_kernel(void *shared, const OrtKernelInfo *info,
                                          OrtKernelImpl **created);

OrtStatus *register_kernels(OrtKernelRegistry *registry, Shared *shared);

typedef enum { NODE_NAME, INPUT_NAME, OUTPUT_NAME } NameKind;

/* The caller frees the name, even if this fails. */
OrtStatus *copy_name(const OrtKernelInfo *info, NameKind kind, size_t index, char **name);

/* NULL unless the input is a constant of the node's own graph. */
const OrtValue *own_constant(const OrtKernelInfo *info, size_t index);

#endif
