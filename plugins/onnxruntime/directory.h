/* Finds a product by the name of a node's output, while a session's kernels are being made. */
#ifndef LOWGEMM_ORT_DIRECTORY_H
#define LOWGEMM_ORT_DIRECTORY_H

#include "layer.h"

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

#endif
