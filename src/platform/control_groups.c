#include "platform/control_groups.h"

#include "base/numbers.h"

#ifdef __linux__
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PATH_SIZE = 1024, FILE_SIZE = 4096 };

char *lowgemm_read_text(const char *folder, const char *name, char *text, size_t size) {
    char path[2 * PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

/* The least `limit_in` of the process's group and its ancestors. A container's group is at the
 * mount point, whatever its path says: walking up finds it. */
static size_t tightest(const char *root, const char *controller, size_t (*limit_in)(const char *)) {
    char text[FILE_SIZE], folder[PATH_SIZE], wanted[16], *state;
    size_t limit = SIZE_MAX;
    (void)snprintf(wanted, sizeof wanted, ",%s,", controller);
    lowgemm_read_text(root, "proc/self/cgroup", text, sizeof text);
    for (char *line = strtok_r(text, "\n", &state); line; line = strtok_r(NULL, "\n", &state)) {
        char *list = strchr(line, ':'), *path = list ? strchr(list + 1, ':') : NULL;
        if (!path) continue;
        *list = *path = ',';
        const bool version2 = path == list + 1;
        const char *found = strstr(list, wanted);
        if (!version2 && (!found || found >= path)) continue;
        const int mount = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root,
                                   version2 ? "" : controller);
        if (mount < 0 || mount >= PATH_SIZE) continue;
        (void)snprintf(folder + mount, sizeof folder - (size_t)mount, "%s/", path + 1);
        for (char *slash; (slash = strrchr(folder + mount, '/'));) {
            *slash = '\0';
            limit = smaller(limit, limit_in(folder));
        }
    }
    return limit;
}

/* Version 2 has "quota period" in one file, version 1 has two files; "max" and -1 mean no quota. */
static size_t cpus_in(const char *folder) {
    char text[64], *rest;
    const bool version2 = *lowgemm_read_text(folder, "cpu.max", text, sizeof text);
    if (!version2) lowgemm_read_text(folder, "cpu.cfs_quota_us", text, sizeof text);
    const long long quota = strtoll(text, &rest, 10);
    if (!version2) rest = lowgemm_read_text(folder, "cpu.cfs_period_us", text, sizeof text);
    const long long period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

size_t lowgemm_cgroup_cpus(const char *root) {
    return tightest(root, "cpu", cpus_in);
}

/* `fields` ends with NULL, and `text` starts with a line break. */
static uint64_t sum_of(const char *text, const char *const *fields) {
    uint64_t sum = 0;
    for (const char *line; *fields; fields++)
        if ((line = strstr(text, *fields))) sum += strtoull(line + strlen(*fields), NULL, 10);
    return sum;
}

static size_t memory_in(const char *folder) {
    static const char *const limits[] = {"memory.limit_in_bytes", "memory.max", "memory.high"};
    static const char *const uses[] = {"\ntotal_rss ", "\ntotal_shmem ", "\ntotal_unevictable ",
                                       NULL};
    static const char *const uses_2[] = {"\nanon ",         "\nshmem ",
                                         "\nunevictable ",  "\npagetables ",
                                         "\nkernel_stack ", "\nslab_unreclaimable ",
                                         "\nsock ",         NULL};
    char text[FILE_SIZE], *rest;
    uint64_t limit = SIZE_MAX;
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        const uint64_t its = strtoull(lowgemm_read_text(folder, limits[i], text, 32), &rest, 10);
        if (rest > text && its < limit && its < UINT64_MAX / 4) limit = its;
    }
    if (limit == SIZE_MAX) return SIZE_MAX;
    text[0] = '\n';
    lowgemm_read_text(folder, "memory.stat", text + 1, sizeof text - 1);
    const uint64_t used = sum_of(text, strstr(text, *uses) ? uses : uses_2);
    return used < limit ? (size_t)(limit - used) : 0;
}
#endif

size_t lowgemm_group_memory(void) {
#ifdef __linux__
    return tightest("", "memory", memory_in);
#else
    return SIZE_MAX;
#endif
}
