#include "os/cache_file.h"

#include <string.h>

static bool starts_like_ours(CacheFile *file) {
    const ptrdiff_t got = read_start(file->file, &file->header, sizeof file->header);
    file->header.model[sizeof file->header.model - 1] = '\0';
    return got >= 0 && !memcmp(file->header.magic, CACHE_MAGIC, least(got, sizeof CACHE_MAGIC));
}

void open_cache_file(const char *path, CacheFile *file) {
    *file = (CacheFile){0};
    file->ownership = open_own_file(path, &file->file);
    if (file->ownership != OURS) return;
    file->facts = facts_of(file->file);
    if (starts_like_ours(file)) return;
    close_file(file->file);
    file->ownership = FOREIGN;
}

void close_cache_file(const CacheFile *file) {
    if (file->ownership == OURS) close_file(file->file);
}

bool is_intact(const CacheFile *file) {
    const FileFacts *facts = &file->facts;
    return file->ownership == OURS && !facts->others_may_write &&
           file->header.bytes == facts->bytes && facts->modified % NANOSECONDS == 0 &&
           file->header.seal == facts->modified / NANOSECONDS;
}

bool is_being_written(const CacheFile *draft) {
    return !try_to_lock_file(draft->file, false);
}

const char *doubt_about_folder(const char *value) {
    if (!strcmp(value, "0") || !strcmp(value, "1")) return "it takes a folder, and is no switch";
    return *value == '~' ? "no shell has expanded its ~" : NULL;
}
