#include "origin.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "hash.h"
#include "tensors.h"

/* Reproducible images give every file the same times, so an identity has a sample too. */
enum { SAMPLE_BYTES = 1024 };

/* ---- Mappings ---- */

/* Reads on to the next line like "7f10-7f20 r--s 0000 fe:00 1234   /path". */
static bool next_mapping(FILE *maps, Origin *origin) {
    for (char line[PATH_MAX], *at; fgets(line, sizeof line, maps);) {
        origin->start = strtoull(line, &at, 16);
        origin->end = strtoull(at + 1, &at, 16);
        if (strncmp(at, " r--s ", strlen(" r--s ")) != 0 || !strchr(at, '/')) continue;
        origin->offset = strtoull(at + strlen(" r--s "), &at, 16);
        origin->inode = strtoull(strchr(at + 1, ' '), &at, 10);
        at = strchr(at, '/');
        snprintf(origin->path, sizeof origin->path, "%.*s", (int)strcspn(at, "\n"), at);
        return true;
    }
    origin->start = origin->end = 0;
    return false;
}

static bool holds(const Origin *origin, const char *bytes, size_t count) {
    return origin->start <= (uintptr_t)bytes && (uintptr_t)bytes + count <= origin->end;
}

static void read_link(const char *link, char path[PATH_MAX]) {
    const ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
}

/* This takes a hundredth of the time of reading all mappings. */
static bool is_still_there(const Origin *origin) {
    char link[64], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/map_files/%zx-%zx", origin->start, origin->end);
    read_link(link, path);
    return !strcmp(path, origin->path);
}

bool find_origin(Origin *origin, const char *bytes, size_t count) {
    if (holds(origin, bytes, count) && is_still_there(origin)) return true;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return false;
    bool found = false;
    while (!found && next_mapping(maps, origin)) found = holds(origin, bytes, count);
    fclose(maps);
    return found;
}

bool is_mapped(const char *path) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return false;
    bool found = false;
    for (Origin origin; !found && next_mapping(maps, &origin);) found = !strcmp(origin.path, path);
    fclose(maps);
    return found;
}

/* ---- Identity ---- */

/* Two changes within one tick have the same time. Where times are whole, a tick is 2 seconds. And
 * a write through a mapping changes the time only if its page was clean. */
static void let_settle(int file, struct timespec changed) {
    const double tick = changed.tv_nsec ? 0.02 : 2;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const double age =
        (double)(now.tv_sec - changed.tv_sec) + 1e-9 * (double)(now.tv_nsec - changed.tv_nsec);
    if (age > -tick && age < tick) usleep((useconds_t)(2e6 * tick));
    fdatasync(file);
}

/* tmpfs does not note writes through a mapping at all. */
static bool notes_changes(int file) {
    struct statfs system;
    return !fstatfs(file, &system) && system.f_type != TMPFS_MAGIC;
}

uint64_t identity_in(const Origin *origin, const char *bytes, size_t count, bool wait) {
    const int file = open(origin->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return 0;
    struct stat status;
    const bool known = !fstat(file, &status) && status.st_ino == origin->inode &&
                       S_ISREG(status.st_mode) && notes_changes(file);
    if (known && wait) let_settle(file, status.st_ctim);
    close(file);
    if (!known) return 0;
    const uint64_t facts[] = {status.st_ino,
                              status.st_size,
                              status.st_mtim.tv_sec,
                              status.st_mtim.tv_nsec,
                              status.st_ctim.tv_sec,
                              status.st_ctim.tv_nsec,
                              origin->offset + ((uintptr_t)bytes - origin->start)};
    return hash_bytes(hash_bytes(0, facts, sizeof facts), bytes, least(count, SAMPLE_BYTES));
}

/* ---- Open files ---- */

/* 0 unless it is a GGUF file or one of whisper.cpp's. */
static size_t model_bytes(int file) {
    struct stat status;
    char magic[5] = "";
    if (fstat(file, &status) || !S_ISREG(status.st_mode) || pread(file, magic, 4, 0) != 4) return 0;
    return !strcmp(magic, "GGUF") || !strcmp(magic, "lmgg") ? status.st_size : 0;
}

void find_open_models(OpenModels *models) {
    *models = (OpenModels){.bytes = 0};
    DIR *files = opendir("/proc/self/fd");
    if (!files) return;
    for (const struct dirent *entry; (entry = readdir(files));) {
        char *end, link[64];
        const int file = (int)strtol(entry->d_name, &end, 10);
        const size_t bytes = *end ? 0 : model_bytes(file);
        snprintf(link, sizeof link, "/proc/self/fd/%d", file);
        if (bytes && !models->bytes) read_link(link, models->path);
        models->bytes += bytes;
    }
    closedir(files);
}
