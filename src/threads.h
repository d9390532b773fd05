/* How many threads to use. */
#ifndef LOWGEMM_THREADS_H
#define LOWGEMM_THREADS_H

#include "lowgemm.h"

/* Replaces 0 with the default, and caps the count at what OpenMP can be trusted to start. */
lowgemm_status lowgemm_resolve_threads(size_t *threads);

/* The CPUs, rounded up, that the tightest quota on this process's cgroup (version 1 or 2) and its
 * ancestors allows; 0 for no quota. Reads `root`/proc/self/cgroup and `root`/sys/fs/cgroup. */
size_t lowgemm_cgroup_cpus(const char *root);

#endif
