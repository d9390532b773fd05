/* A cache file while it is written, under a temporary name. Of several processes that want to
 * write one file, one does and the others wait. */
#ifndef LOWGEMM_LLAMA_DRAFT_H
#define LOWGEMM_LLAMA_DRAFT_H

#include <stddef.h>

#include "os/cache_file.h"

typedef struct {
    bool is_open;
    File file;
    char path[PATH_BYTES];
} Draft;

/* Each of these returns NULL, or why it failed. */

/* Makes the folder too. `stem` is the file's path without a suffix. */
const char *draft_open(Draft *draft, const char *stem);

/* Writes the header, and gives the file its size. */
const char *draft_begin(Draft *draft, const CacheHeader *header);

/* Returns when the bytes are on the disk, so they may then be read through a mapping. */
const char *draft_write(const Draft *draft, const void *bytes, size_t count, size_t offset);

const char *draft_publish(Draft *draft, const CacheHeader *header, const char *stem);

/* Deletes the file whose place a draft has taken, if that had to wait. */
void delete_replaced(const char *stem);

/* Deletes it, if it is open and the system allows. Its mappings stay valid. */
void draft_discard(Draft *draft);

#endif
