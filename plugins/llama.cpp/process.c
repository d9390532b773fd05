#include "process.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "tensors.h"

enum { KILOBYTE = 1024 };

/* The number after `field` on the first line that starts so, or else `missing`. */
static size_t read_number(const char *folder, const char *name, const char *field, size_t missing) {
    char path[2 * PATH_MAX], line[128];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return missing;
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = !strncmp(line, field, strlen(field));
    fclose(file);
    if (!found) return missing;
    char *digits = line + strlen(field), *end;
    const size_t number = strtoull(digits, &end, 10);
    return end > digits ? number : missing;
}

static size_t own_bytes(const char *field) {
    return KILOBYTE * read_number("/proc/self", "status", field, 0);
}

static size_t left_of(size_t limit, size_t used) {
    return limit - least(limit, used);
}

static Room tighter(Room a, Room b) {
    return b.bytes < a.bytes ? b : a;
}

/* Swap can take other programs' pages, but weights that go there are worse off than in a file. */
static Room room_in_machine(void) {
    const size_t unknown = SIZE_MAX / KILOBYTE;
    const size_t total = read_number("/proc", "meminfo", "MemTotal:", unknown);
    const size_t available = read_number("/proc", "meminfo", "MemAvailable:", total);
    const size_t swap = read_number("/proc", "meminfo", "SwapFree:", 0);
    return (Room){KILOBYTE * least(total, available + swap), "the machine's free memory"};
}

static size_t sum_of_statistics(const char *folder, const char *const *fields, size_t count) {
    size_t sum = 0;
    for (size_t i = 0; i < count; i++) sum += read_number(folder, "memory.stat", fields[i], 0);
    return sum;
}

/* A group has the files of either version 1 or version 2. All counts as used but the pages of files
 * that can be dropped. */
static size_t room_in_group(const char *folder) {
    static const char *const limits[] = {"memory.limit_in_bytes", "memory.max", "memory.high"};
    static const char *const uses[] = {"total_rss ", "total_shmem ", "total_unevictable "};
    static const char *const uses_2[] = {"anon ",       "shmem ",        "unevictable ",
                                         "pagetables ", "kernel_stack ", "slab_unreclaimable ",
                                         "sock "};
    size_t limit = SIZE_MAX;
    for (size_t i = 0; i < COUNT(limits); i++)
        limit = least(limit, read_number(folder, limits[i], "", SIZE_MAX));
    if (limit >= SIZE_MAX / 4) return SIZE_MAX;
    const size_t used = sum_of_statistics(folder, uses, COUNT(uses));
    return left_of(limit, used ? used : sum_of_statistics(folder, uses_2, COUNT(uses_2)));
}

/* A container's group is at the mount point, whatever its path says: walking up finds it. */
static size_t room_along(const char *mount, const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s/", mount, path);
    size_t room = SIZE_MAX;
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        room = least(room, room_in_group(folder));
    }
    return room;
}

static Room room_in_groups(void) {
    Room room = {SIZE_MAX, "the control group's memory limit"};
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups) return room;
    for (char line[PATH_MAX / 2]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        const char *mount = strstr(line, ":memory:/") ? "/sys/fs/cgroup/memory"
                            : strstr(line, "0::/")    ? "/sys/fs/cgroup"
                                                      : NULL;
        if (mount) room.bytes = least(room.bytes, room_along(mount, strchr(line, '/')));
    }
    fclose(groups);
    return room;
}

static size_t room_under(int resource, const char *used) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
    return left_of(limit.rlim_cur, own_bytes(used));
}

Room room_in_memory(void) {
    return tighter(room_in_machine(), room_in_groups());
}

Room room_for_data(void) {
    return (Room){room_under(RLIMIT_DATA, "VmData:"), "ulimit -d"};
}

Room room_for_addresses(void) {
    return (Room){room_under(RLIMIT_AS, "VmSize:"), "ulimit -v"};
}

size_t locked_bytes(void) {
    return own_bytes("VmLck:");
}

bool has_resource_limit(void) {
    return room_for_data().bytes != SIZE_MAX || room_for_addresses().bytes != SIZE_MAX;
}

bool has_own_memory_limit(void) {
    return has_resource_limit() || room_in_groups().bytes < room_in_machine().bytes;
}

size_t untouched_bytes(size_t sealed_bytes) {
    return left_of(own_bytes("VmData:") + sealed_bytes,
                   own_bytes("RssAnon:") + own_bytes("VmSwap:"));
}
