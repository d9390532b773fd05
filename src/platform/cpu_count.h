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
#endif

#endif
