#include "nbits/directory.h"

#include <string.h>

static size_t bucket(const char *name) {
    size_t hash = 0;
    for (; *name; name++) hash = (hash * 31 + (unsigned char)*name) % DIRECTORY_BUCKETS;
    return hash;
}

void enter_product(Directory *directory, Entry *entry) {
    Entry **newest = &directory->newest[bucket(entry->output)];
    entry->older = *newest;
    *newest = entry;
}

Layer *find_product(const Directory *directory, const char *output) {
    for (const Entry *entry = directory->newest[bucket(output)]; entry; entry = entry->older)
        if (!strcmp(entry->output, output)) return entry->layer;
    return NULL;
}
