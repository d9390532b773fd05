/* Finds a product by the name of a node's output, while a session's kernels are being made. */
#ifndef LOWGEMM_ORT_DIRECTORY_H
#define LOWGEMM_ORT_DIRECTORY_H

#include "nbits/layer.h"

enum { DIRECTORY_BUCKETS = 1024 };

/* Part of the product's kernel, which outlives every search. */
typedef struct Entry {
    char *output;
    Layer *layer;
    struct Entry *older;
} Entry;

/* Starts as zeros, and owns nothing. */
typedef struct {
    Entry *newest[DIRECTORY_BUCKETS];
} Directory;

void enter_product(Directory *directory, Entry *entry);

/* The newest with that name, since subgraphs may repeat one another's names; or NULL. */
Layer *find_product(const Directory *directory, const char *output);

/* One session's, and given to each kernel's creator. */
typedef struct {
    Settings settings; /* first, since some take only this */
    Directory products;
    Directory qdq_products; /* by the name of their dequantized weights */
} Shared;

OrtStatus *ORT_API_CALL create_nbits_kernel(void *shared, const OrtKernelInfo *info,
                                            OrtKernelImpl **created);
OrtStatus *ORT_API_CALL create_add_kernel(void *shared, const OrtKernelInfo *info,
                                          OrtKernelImpl **created);

#endif
