/* A set of addresses other than NULL. Start with zeros. */
#ifndef LOWGEMM_LLAMA_POINTER_SET_H
#define LOWGEMM_LLAMA_POINTER_SET_H

#include "os/basics.h"

typedef struct {
    const void **slots;
    size_t size, count;
} PointerSet;

bool has_pointer(const PointerSet *set, const void *pointer);

/* Returns whether it is new. */
bool add_pointer(PointerSet *set, const void *pointer);

void empty_set(PointerSet *set);

static inline size_t hash_of_pointer(const void *pointer) {
    return (size_t)((uintptr_t)pointer * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

#endif
