#include "threads.h"

#include "errors.h"
#include "numbers.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <sched.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <fcntl.h>
#endif

#if defined(__linux__) && defined(_OPENMP)
#include <omp.h>
/* A program that uses only the stages need not link OpenMP. */
#pragma weak omp_get_num_places
#pragma weak omp_get_place_num_procs
#endif

enum { MAX_THREADS = 1024, PATH_SIZE = 1024 };

#ifdef __linux__
/* Empty if unreadable. Without stdio, which would allocate. */
static char *read_text(const char *folder, const char *name, char *text, size_t size) {
    char path[2 * PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

/* Version 2 has "quota period" in one file, version 1 has two files; "max" and -1 mean no quota. */
static size_t quota_in(const char *folder, bool version2) {
    char text[64], *rest;
    long long quota = strtoll(
        read_text(folder, version2 ? "cpu.max" : "cpu.cfs_quota_us", text, sizeof text), &rest, 10);
    long long period = strtoll(
        version2 ? rest : read_text(folder, "cpu.cfs_period_us", text, sizeof text), NULL, 10);
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : 0;
}

static size_t tighter(size_t a, size_t b) {
    return a && b ? smaller(a, b) : a + b;
}

/* A container's group is at the mount point, whatever its path says: walking up finds it. */
static size_t quota_along(const char *root, const char *path, bool version2) {
    char folder[PATH_SIZE];
    int mount = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, version2 ? "" : "/cpu");
    if (mount < 0 || mount >= PATH_SIZE) return 0;
    (void)snprintf(folder + mount, sizeof folder - (size_t)mount, "%s", path);
    size_t cpus = quota_in(folder, version2);
    for (char *slash; (slash = strrchr(folder + mount, '/'));) {
        *slash = '\0';
        cpus = tighter(cpus, quota_in(folder, version2));
    }
    return cpus;
}

size_t lowgemm_cgroup_cpus(const char *root) {
    char text[4 * PATH_SIZE], *state;
    size_t cpus = 0;
    read_text(root, "proc/self/cgroup", text, sizeof text);
    for (char *line = strtok_r(text, "\n", &state); line; line = strtok_r(NULL, "\n", &state)) {
        char *controllers = strchr(line, ':');
        char *path = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!path) continue;
        bool version2 = path == controllers + 1;
        char list[128];
        (void)snprintf(list, sizeof list, ",%.*s,", (int)(path - controllers - 1), controllers + 1);
        if (version2 || strstr(list, ",cpu,"))
            cpus = tighter(cpus, quota_along(root, path + 1, version2));
    }
    return cpus;
}

/* The CPUs that OpenMP was told to bind its threads to, or 0. It binds the caller too, whose
 * affinity mask then shows only one of those places. */
static size_t cpus_in_openmp_places(void) {
    size_t cpus = 0;
#ifdef _OPENMP
    /* Asking can start the runtime, so ask only where it may matter. */
    bool may_bind = getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") ||
                    getenv("GOMP_CPU_AFFINITY") || getenv("KMP_AFFINITY");
    if (may_bind && omp_get_num_places && omp_get_place_num_procs)
        for (int place = 0; place < omp_get_num_places(); place++)
            cpus += (size_t)omp_get_place_num_procs(place);
#endif
    return cpus;
}

static size_t cpus_in_affinity_mask(void) {
    cpu_set_t allowed[8];
    long cpus = sched_getaffinity(0, sizeof allowed, allowed) == 0
                    ? CPU_COUNT_S(sizeof allowed, allowed)
                    : sysconf(_SC_NPROCESSORS_ONLN);
    return cpus > 0 ? (size_t)cpus : 1;
}

static size_t available_cpus(void) {
    size_t cpus = cpus_in_openmp_places();
    return tighter(cpus ? cpus : cpus_in_affinity_mask(), lowgemm_cgroup_cpus(""));
}

#else

size_t lowgemm_cgroup_cpus(const char *root) {
    (void)root;
    return 0;
}

static size_t available_cpus(void) {
#ifdef _WIN32
    long cpus = (long)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
#else
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    return cpus > 0 ? (size_t)cpus : 1;
}

#endif

static lowgemm_status choose_default(size_t *threads) {
    const char *text = getenv("LOWGEMM_THREADS");
    if (!text || !*text) {
        *threads = smaller(available_cpus(), MAX_THREADS);
        return LOWGEMM_OK;
    }
    char *rest;
    long count = strtol(text, &rest, 10);
    if (rest[strspn(rest, " \t\r\n")] || count < 1 || count > MAX_THREADS)
        return FAIL(LOWGEMM_INVALID, "LOWGEMM_THREADS: expected 1 to %d, got \"%.40s\"",
                    MAX_THREADS, text);
    *threads = (size_t)count;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_default_threads(size_t *threads) {
    static _Atomic size_t chosen;
    TRY(check_pointer("threads", threads));
    size_t count = atomic_load(&chosen);
    if (count == 0) {
        TRY(choose_default(&count));
        atomic_store(&chosen, count);
    }
    *threads = count;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_resolve_threads(size_t *threads) {
    *threads = smaller(*threads, MAX_THREADS);
    return *threads ? LOWGEMM_OK : lowgemm_default_threads(threads);
}
