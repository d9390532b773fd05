#include "os/cache_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

static bool starts_like_ours(CacheFile *file) {
    const ssize_t got = pread(file->descriptor, &file->header, sizeof file->header, 0);
    file->header.model[sizeof file->header.model - 1] = '\0';
    const size_t compared = got < (ssize_t)sizeof CACHE_MAGIC ? (size_t)got : sizeof CACHE_MAGIC;
    return got >= 0 && !memcmp(file->header.magic, CACHE_MAGIC, compared);
}

void open_cache_file(const char *path, CacheFile *file) {
    *file = (CacheFile){.ownership = MISSING, .descriptor = -1};
    if (lstat(path, &file->status)) return;
    file->ownership = FOREIGN;
    if (!S_ISREG(file->status.st_mode)) return;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file->descriptor < 0) {
        if (errno == ENOENT) file->ownership = MISSING;
    } else if (!fstat(file->descriptor, &file->status) && file->status.st_uid == geteuid() &&
               starts_like_ours(file)) {
        file->ownership = OURS;
    } else {
        close(file->descriptor);
        file->descriptor = -1;
    }
}

void close_cache_file(const CacheFile *file) {
    if (file->ownership == OURS) close(file->descriptor);
}

char *map_cache_file(int descriptor, size_t bytes) {
    char *mapping = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

bool is_intact(const CacheFile *file) {
    const struct stat *status = &file->status;
    return file->ownership == OURS && !(status->st_mode & (S_IWGRP | S_IWOTH)) &&
           file->header.bytes == (uint64_t)status->st_size &&
           file->header.seal == status->st_mtim.tv_sec && !status->st_mtim.tv_nsec;
}

bool is_being_written(const CacheFile *draft) {
    return flock(draft->descriptor, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
}

const char *doubt_about_folder(const char *value) {
    if (!strcmp(value, "0") || !strcmp(value, "1")) return "it takes a folder, and is no switch";
    return *value == '~' ? "no shell has expanded its ~" : NULL;
}
