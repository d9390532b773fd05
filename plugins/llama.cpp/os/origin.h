/* The model's file. The host only hands us bytes, so we look at what the process has open. */
#ifndef LOWGEMM_LLAMA_ORIGIN_H
#define LOWGEMM_LLAMA_ORIGIN_H

#include "os/files.h"

/* A file's shared, read-only mapping. Start with zeros. */
typedef struct {
    uintptr_t start, end;
    uint64_t offset, inode;
    char path[PATH_BYTES];
} Origin;

/* Moves to the mapping that holds these bytes. False if none does. */
bool find_origin(Origin *origin, const char *bytes, size_t count);

/* Numbers that change whenever a file's bytes do. */
typedef struct {
    uint64_t facts[6];
} FileVersion;

/* False if the mapping's file has none. With `wait`, it returns only when the file's clock would
 * show a further change. */
bool find_version(const Origin *origin, bool wait, FileVersion *version);

/* Of the models that are open, as they are while they load. These are guesses, so no result may
 * depend on them. */
size_t open_models_bytes(void);
bool is_a_model_mapped(void);

/* Writes the path of the open model that these bytes were just read from, or an empty one if none
 * is open. False if there is no telling among several. */
bool find_open_model(const char *bytes, size_t count, char path[PATH_BYTES]);

/* Makes a shard's path that of its model's first. */
void name_first_shard(char *path);

#endif
