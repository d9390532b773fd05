#include "os/origin.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "os/basics.h"

enum { MOST_READ_AHEAD = 64 << 10 };

/* ---- Mappings ---- */

/* Reads on to the next line like "7f10-7f20 r--s 0000 fe:00 1234   /path". */
static bool next_mapping(FILE *maps, Origin *origin) {
    for (char line[PATH_BYTES], *at; fgets(line, sizeof line, maps);) {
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

static void read_link(const char *link, char path[PATH_BYTES]) {
    const ssize_t length = readlink(link, path, PATH_BYTES - 1);
    path[length > 0 ? length : 0] = '\0';
}

/* This takes a hundredth of the time of reading all mappings. */
static bool is_still_there(const Origin *origin) {
    char link[64], path[PATH_BYTES];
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

static bool is_mapped(const char *path) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return false;
    bool found = false;
    for (Origin origin; !found && next_mapping(maps, &origin);) found = !strcmp(origin.path, path);
    fclose(maps);
    return found;
}

/* ---- Versions ---- */

/* Two changes within one tick have the same time. And a write through a mapping changes the time
 * only if its page was clean. */
static void let_settle(int file, struct timespec changed) {
    const double tick = 0.02;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const double age =
        (double)(now.tv_sec - changed.tv_sec) + 1e-9 * (double)(now.tv_nsec - changed.tv_nsec);
    if (age > -tick && age < tick) usleep((useconds_t)(2e6 * tick));
    fdatasync(file);
}

/* Only a running clock gives a time of change with a fraction of a second. An image's times are
 * whatever its maker chose, and tmpfs does not note writes through a mapping at all. */
static bool notes_changes(int file, const struct stat *status) {
    struct statfs system;
    return status->st_ctim.tv_nsec && !fstatfs(file, &system) && system.f_type != TMPFS_MAGIC &&
           !(system.f_flags & ST_RDONLY);
}

bool find_version(const Origin *origin, bool wait, FileVersion *version) {
    const int file = open(origin->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    struct stat status;
    const bool known = !fstat(file, &status) && status.st_ino == origin->inode &&
                       S_ISREG(status.st_mode) && notes_changes(file, &status);
    if (known && wait) let_settle(file, status.st_ctim);
    close(file);
    if (!known) return false;
    *version =
        (FileVersion){{status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                       status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
    return true;
}

/* ---- Open files ---- */

typedef struct {
    int file;       /* our own descriptor, since the host's may demand aligned reads */
    off_t position; /* of the host's */
    size_t bytes;
    char path[PATH_BYTES];
} OpenModel;

/* Moves to the next GGUF file or whisper.cpp model. Start with a file of -1. */
static bool next_open_model(DIR *files, OpenModel *model) {
    for (const struct dirent *entry; files && (entry = readdir(files));) {
        char *end, link[64], magic[5] = "";
        const int hosts = (int)strtol(entry->d_name, &end, 10);
        struct stat status;
        if (*end || hosts == model->file || fstat(hosts, &status) || !S_ISREG(status.st_mode) ||
            (fcntl(hosts, F_GETFL) & (O_ACCMODE | O_NONBLOCK)) != O_RDONLY)
            continue;
        if (model->file >= 0) close(model->file);
        snprintf(link, sizeof link, "/proc/self/fd/%d", hosts);
        model->file = open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (pread(model->file, magic, 4, 0) != 4 ||
            (strcmp(magic, "GGUF") != 0 && strcmp(magic, "lmgg") != 0))
            continue;
        model->position = lseek(hosts, 0, SEEK_CUR);
        model->bytes = status.st_size;
        read_link(link, model->path);
        return true;
    }
    if (model->file >= 0) close(model->file);
    if (files) closedir(files);
    return false;
}

size_t open_models_bytes(void) {
    size_t bytes = 0;
    DIR *files = opendir("/proc/self/fd");
    for (OpenModel model = {.file = -1}; next_open_model(files, &model);) bytes += model.bytes;
    return bytes;
}

bool is_a_model_mapped(void) {
    bool found = false;
    DIR *files = opendir("/proc/self/fd");
    for (OpenModel model = {.file = -1}; next_open_model(files, &model);)
        found = found || is_mapped(model.path);
    return found;
}

/* A reader may have gone a little past the bytes, to fill its buffer. */
static bool has_just_read(const OpenModel *model, const char *bytes, size_t count) {
    const size_t tail = least(count, MOST_READ_AHEAD), window = tail + MOST_READ_AHEAD;
    const off_t start = model->position - (off_t)least(model->position, window);
    char *recent = malloc(window);
    const ssize_t got = recent ? pread(model->file, recent, model->position - start, start) : -1;
    const bool found = got > 0 && memmem(recent, got, bytes + count - tail, tail);
    free(recent);
    return found;
}

bool find_open_model(const char *bytes, size_t count, char path[PATH_BYTES]) {
    bool is_sure = false, has_rival = false;
    DIR *files = opendir("/proc/self/fd");
    *path = '\0';
    for (OpenModel model = {.file = -1}; next_open_model(files, &model);) {
        const bool has_read = has_just_read(&model, bytes, count);
        name_first_shard(model.path);
        if (!*path || has_read > is_sure) {
            memcpy(path, model.path, PATH_BYTES);
            is_sure = has_read, has_rival = false;
        } else if (has_read == is_sure && strcmp(path, model.path) != 0) {
            has_rival = true;
        }
    }
    return !has_rival;
}
