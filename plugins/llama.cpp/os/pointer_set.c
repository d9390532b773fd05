#include "os/pointer_set.h"

#include <stdlib.h>

#include "os/messages.h"

enum { FIRST_SIZE = 64, GROWTH = 4 };

static const void **slot_for(const PointerSet *set, const void *pointer) {
    size_t i = hash_of_pointer(pointer) & (set->size - 1);
    while (set->slots[i] && set->slots[i] != pointer) i = (i + 1) & (set->size - 1);
    return &set->slots[i];
}

static void grow(PointerSet *set) {
    const size_t size = most(GROWTH * set->size, FIRST_SIZE);
    const PointerSet larger = {(const void **)allocate(size, sizeof(void *)), size, set->count};
    for (size_t i = 0; i < set->size; i++)
        if (set->slots[i]) *slot_for(&larger, set->slots[i]) = set->slots[i];
    empty_set(set);
    *set = larger;
}

bool has_pointer(const PointerSet *set, const void *pointer) {
    return set->size && *slot_for(set, pointer);
}

bool add_pointer(PointerSet *set, const void *pointer) {
    if (2 * set->count >= set->size) grow(set);
    const void **slot = slot_for(set, pointer);
    if (*slot) return false;
    *slot = pointer;
    set->count++;
    return true;
}

void empty_set(PointerSet *set) {
    free((void *)set->slots);
    *set = (PointerSet){0};
}
