/* The host's types, as lowgemm knows them. */
#ifndef LOWGEMM_LLAMA_TYPES_H
#define LOWGEMM_LLAMA_TYPES_H

#include "host/host.h"
#include "lowgemm.h"

/* Whether lowgemm has weights of that name, and reads them as the host does. */
bool is_weight_type(int type);

/* Each sets `ours` if it returns true. A cache may hold floats too. */
bool is_float_type(int type, lowgemm_type *ours);
bool is_cache_type(int type, lowgemm_type *ours);

/* For one of those types. */
lowgemm_tensor as_our_tensor(const ggml_tensor *tensor);

#endif
