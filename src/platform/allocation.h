/* Memory for the weights and the scratch that the library itself holds. */
#ifndef LOWGEMM_ALLOCATION_H
#define LOWGEMM_ALLOCATION_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *start; /* on a cache line; NULL if there is no memory */
    size_t bytes;
    void *from_heap;
    struct Arena *arena;
} Allocation;

Allocation lowgemm_allocate(size_t bytes);

/* For the time of one call. */
Allocation lowgemm_allocate_scratch(size_t bytes);

/* Accepts an empty one. */
void lowgemm_release(Allocation allocation);

#endif
