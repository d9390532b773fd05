/* The provider's kernels, and what they share.
 *
 * Nodes are never fused and compiled. A compiled node is shown the model's constants before
 * AddInitializer has replaced them, cannot be saved, and costs a walk of the whole graph. A kernel
 * gets the values that the session really has. So a folded Add keeps a kernel of its own, which
 * lends its constant to the product's and then only passes the sum on. Likewise a
 * DequantizeLinear packs its constants for the product that reads it, and then does nothing. */
#ifndef LOWGEMM_ORT_KERNELS_H
#define LOWGEMM_ORT_KERNELS_H

#include "directory.h"
#include "settings.h"

/* One session's, and given to each kernel's creator. */
typedef struct {
    Settings settings;
    Directory products;
    Directory qdq_products; /* by the name of their dequantized weights */
} Shared;

OrtStatus *ORT_API_CALL create_product_kernel(void *shared, const OrtKernelInfo *info,
                                              OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_add_kernel(void *shared, const OrtKernelInfo *info,
                                          OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_dequantize_kernel(void *shared, const OrtKernelInfo *info,
                                                 OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_matmul_kernel(void *shared, const OrtKernelInfo *info,
                                             OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_gemm_kernel(void *shared, const OrtKernelInfo *info,
                                           OrtKernelImpl **created);

OrtStatus *register_kernels(OrtKernelRegistry *registry, Shared *shared);

typedef enum { NODE_NAME, INPUT_NAME, OUTPUT_NAME } NameKind;

/* The caller frees the name, even if this fails. */
OrtStatus *copy_name(const OrtKernelInfo *info, NameKind kind, size_t index, char **name);

OrtStatus *input_is_present(const OrtKernelInfo *info, size_t index, bool *answer);

int64_t attribute_or(const OrtKernelInfo *info, const char *name, int64_t fallback);

/* NULL unless the input is a constant of the node's own graph. */
const OrtValue *own_constant(const OrtKernelInfo *info, size_t index);

#endif
