/* Keeps one buffer's packed weights in a file, and maps them from there. */
#ifndef LOWGEMM_LLAMA_CACHE_H
#define LOWGEMM_LLAMA_CACHE_H

#include "host/packed.h"

typedef struct Cache Cache;

/* The folder that the user has set, or NULL. */
const char *cache_folder(void);

/* For tensors that can be packed whole, and have no bytes yet. It touches no file. What becomes of
 * the cache is told in `remark`. That and the tensors must outlive it. */
Cache *cache_new(const char *folder, const ggml_tensor *const *tensors, size_t count,
                 Remark *remark);

/* One of those tensors, packed: from the file or through it, in whole pages of a private, read-only
 * mapping. NULL if it must live elsewhere. */
char *cache_serve(Cache *cache, const ggml_tensor *tensor, const char *from);

/* Before one that was served is changed. It serves no more. */
void cache_abandon(Cache *cache);

/* Ends the mappings that its weights read. Accepts NULL. */
void cache_free(Cache *cache);

#endif
