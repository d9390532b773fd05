#include "os/process.h"

#include <errno.h>
#include <limits.h>
#include <lowgemm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/basics.h"

enum { KILOBYTE = 1024 };

const char *program_name(void) {
    return program_invocation_short_name;
}

const char *program_path(void) {
    return "/proc/self/exe";
}

size_t user_number(void) {
    return geteuid();
}

void write_errors(const char *line) {
    fputs(line, stderr);
}

bool is_unheard(void) {
    struct stat errors, nowhere;
    return !fstat(STDERR_FILENO, &errors) && !stat("/dev/null", &nowhere) &&
           S_ISCHR(errors.st_mode) && errors.st_rdev == nowhere.st_rdev;
}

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

static Room room_in_groups(void) {
    return (Room){lowgemm_group_memory(), "the control group's memory limit"};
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

size_t untouched_bytes(size_t sealed_bytes) {
    return left_of(own_bytes("VmData:") + sealed_bytes,
                   own_bytes("RssAnon:") + own_bytes("VmSwap:"));
}
