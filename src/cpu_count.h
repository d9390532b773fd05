/* How much of the machine the operating system lets this process use. Nothing here allocates. */
#ifndef LOWGEMM_CPU_COUNT_H
#define LOWGEMM_CPU_COUNT_H

#include <stddef.h>

/* The hardware threads that the affinity mask allows now, within the cgroup quota. At least 1. */
size_t lowgemm_allowed_cpus(void);

/* The same, counting the hardware threads of one core once. */
size_t lowgemm_allowed_cores(void);

#ifdef __linux__
#include <sched.h>

typedef struct {
    cpu_set_t sets[8]; /* the kernel's own limit is 8192 CPUs */
} CpuMask;

/* The cores that those CPUs belong to. Reads `root`/sys/devices/system/cpu. */
size_t lowgemm_cores_among(const char *root, const CpuMask *cpus);

/* The CPUs, rounded up, that the tightest quota on this process's cgroup (version 1 or 2) and its
 * ancestors allows; 0 for no quota. Reads `root`/proc/self/cgroup and `root`/sys/fs/cgroup. */
size_t lowgemm_cgroup_cpus(const char *root);
#endif

#endif
