/* A file in the cache, as the plug-in and `lowgemm cache` both know it.
 *
 *     header | a stamp for each weight | each weight's packed block, on whole pages
 *
 * It is never changed once it has its name. */
#ifndef LOWGEMM_LLAMA_CACHE_FILE_H
#define LOWGEMM_LLAMA_CACHE_FILE_H

#include "os/files.h"

#define CACHE_VARIABLE "LOWGEMM_CACHE"

/* A name is 16 hexadecimal digits and one of these. */
#define CACHE_SUFFIX ".lowgemm"
#define DRAFT_SUFFIX CACHE_SUFFIX ".part"
#define REPLACED_SUFFIX CACHE_SUFFIX ".old" /* Windows cannot delete it while it is mapped */

#define CACHE_MAGIC "lowgemm's cache"

/* Every version starts with the first two fields, and so can list and clear any other's files. */
typedef struct {
    char magic[sizeof CACHE_MAGIC];
    char model[PATH_BYTES]; /* only for people */
    uint64_t plan; /* a hash of the versions, and of the weights' names, types and shapes */
    uint64_t bytes;
    int64_t seal; /* the file's modification time, set back so that any later write shows */
} CacheHeader;

/* What a weight was packed from. See cache/cache.c. */
typedef struct {
    uint64_t identity, contents;
} Stamp;

typedef struct {
    Ownership ownership;
    File file; /* for reading, if it is ours */
    FileFacts facts;
    CacheHeader header; /* zeros where the file is too short */
} CacheFile;

/* Ours is a plain file of this user's that starts as one of ours does, however short it is. */
void open_cache_file(const char *path, CacheFile *file);

void close_cache_file(const CacheFile *file);

/* Whether it was finished, and nobody has cut it or written to it since. */
bool is_intact(const CacheFile *file);

/* Its writer holds a lock on it. If there is no writer, the caller now does. */
bool is_being_written(const CacheFile *draft);

/* Why the value of LOWGEMM_CACHE is hardly meant as a folder, or NULL. */
const char *doubt_about_folder(const char *value);

#endif
