/* Keeps one buffer's packed weights in a file, and maps them from there. */
#ifndef LOWGEMM_LLAMA_CACHE_H
#define LOWGEMM_LLAMA_CACHE_H

#include "weight.h"

typedef struct Cache Cache;

/* The folder that the user has set, or NULL. */
const char *cache_folder(void);

/* For a list of weights that have no bytes yet. It touches no file. What becomes of the cache is
 * told in `remark`, which must outlive it. NULL if there is no memory. */
Cache *cache_new(const char *folder, const Weight *weights, Remark *remark);

/* Gives the weight its packed form, from the file or through it. Returns false if the weight must
 * live elsewhere. */
bool cache_serve(Cache *cache, Weight *weight, const char *from);

/* Ends the mappings that its weights read. Accepts NULL. */
void cache_free(Cache *cache);

#endif
