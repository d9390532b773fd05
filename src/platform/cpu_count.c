#include "platform/cpu_count.h"

#include "base/numbers.h"

#ifdef __linux__

#include "platform/control_groups.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef _OPENMP
#include "base/float_state.h"

#include <omp.h>
/* A program that uses only the stages need not link OpenMP. */
#pragma weak omp_get_num_places
#pragma weak omp_get_place_num_procs
#pragma weak omp_get_place_proc_ids
#endif

enum { MASK_CPUS = 8 * sizeof(CpuMask), PLACE_CPUS = 2048 };

static size_t within_quota(size_t count) {
    static _Atomic size_t known; /* read once, because it takes several files */
    size_t quota = atomic_load(&known);
    if (quota == 0) {
        quota = smaller(lowgemm_cgroup_cpus(""), MASK_CPUS);
        atomic_store(&known, quota);
    }
    return smaller(larger(count, 1), quota);
}

static void add_cpu(CpuMask *mask, size_t cpu) {
    CPU_SET_S(cpu, sizeof *mask, mask->sets);
}

static size_t count_cpus(const CpuMask *mask) {
    return (size_t)CPU_COUNT_S(sizeof *mask, mask->sets);
}

/* A core goes by the lowest of its CPUs, which starts their list: "2,66" or "2-3". */
size_t lowgemm_cores_among(const char *root, const CpuMask *cpus) {
    CpuMask cores = {0};
    for (size_t cpu = 0; cpu < MASK_CPUS; cpu++) {
        if (!CPU_ISSET_S(cpu, sizeof *cpus, cpus->sets)) continue;
        char name[96], text[32], *rest;
        (void)snprintf(name, sizeof name,
                       "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
        size_t lowest = strtoul(lowgemm_read_text(root, name, text, sizeof text), &rest, 10);
        add_cpu(&cores, rest == text ? cpu : smaller(lowest, cpu));
    }
    return count_cpus(&cores);
}

/* The CPUs that OpenMP was told to bind its threads to, if any. It binds the caller too, whose
 * affinity mask then shows only one of those places. */
static CpuMask openmp_places(void) {
    CpuMask mask = {0};
#ifdef _OPENMP
    /* Asking can start the runtime, so ask only where it may matter. */
    bool may_bind = getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") ||
                    getenv("GOMP_CPU_AFFINITY") || getenv("KMP_AFFINITY");
    if (!may_bind || !omp_get_num_places || !omp_get_place_num_procs || !omp_get_place_proc_ids)
        return mask;
    /* Through a pointer, or Clang moves the call above those conditions. */
    int (*volatile count_places)(void) = omp_get_num_places;
    FloatState caller = enter_default_float_state(); /* libomp raises float flags as it starts */
    const int places = count_places();
    restore_float_state(caller);
    for (int place = 0; place < places; place++) {
        int cpus[PLACE_CPUS], count = omp_get_place_num_procs(place);
        if (count > PLACE_CPUS) return (CpuMask){0};
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++) add_cpu(&mask, (size_t)cpus[i]);
    }
#endif
    return mask;
}

static CpuMask allowed_mask(void) {
    CpuMask mask = openmp_places();
    if (count_cpus(&mask) == 0 && sched_getaffinity(0, sizeof mask, mask.sets) != 0)
        for (long cpu = sysconf(_SC_NPROCESSORS_ONLN); cpu > 0; cpu--)
            add_cpu(&mask, (size_t)cpu - 1);
    return mask;
}

size_t lowgemm_allowed_cpus(void) {
    CpuMask mask = allowed_mask();
    return within_quota(count_cpus(&mask));
}

size_t lowgemm_allowed_cores(void) {
    CpuMask mask = allowed_mask();
    return within_quota(lowgemm_cores_among("", &mask));
}

#elif defined(_WIN32)

#include <windows.h>

/* A mask covers one processor group, so with several every CPU counts as allowed. */
static DWORD_PTR affinity_mask(void) {
    DWORD_PTR process, system;
    bool known = GetActiveProcessorGroupCount() == 1 &&
                 GetProcessAffinityMask(GetCurrentProcess(), &process, &system);
    return known ? process : 0;
}

size_t lowgemm_allowed_cpus(void) {
    size_t cpus = 0;
    for (DWORD_PTR mask = affinity_mask(); mask; mask &= mask - 1) cpus++;
    return cpus ? cpus : larger(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

size_t lowgemm_allowed_cores(void) {
    typedef SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX Record;
    Record records[256]; /* a core's record is shorter than this type */
    DWORD bytes = sizeof records;
    DWORD_PTR allowed = affinity_mask();
    size_t cores = 0;
    if (!GetLogicalProcessorInformationEx(RelationProcessorCore, records, &bytes)) bytes = 0;
    for (DWORD at = 0; at < bytes;) {
        const Record *core = (const void *)((const char *)records + at);
        cores += !allowed || (core->Processor.GroupMask[0].Mask & allowed);
        at += core->Size;
    }
    return cores ? cores : lowgemm_allowed_cpus();
}

#else

#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

size_t lowgemm_allowed_cpus(void) {
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    return cpus > 0 ? (size_t)cpus : 1;
}

size_t lowgemm_allowed_cores(void) {
#ifdef __APPLE__
    int cores = 0;
    size_t bytes = sizeof cores;
    if (sysctlbyname("hw.physicalcpu", &cores, &bytes, NULL, 0) == 0 && cores > 0)
        return (size_t)cores;
#endif
    return lowgemm_allowed_cpus();
}

#endif
