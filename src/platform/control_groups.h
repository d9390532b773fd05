/* The limits that Linux's control groups, of version 1 or 2, put on this process. */
#ifndef LOWGEMM_CONTROL_GROUPS_H
#define LOWGEMM_CONTROL_GROUPS_H

#include <stddef.h>

/* The CPUs that the tightest quota allows, rounded up, or SIZE_MAX. Reads below `root`. */
size_t lowgemm_cgroup_cpus(const char *root);

/* Empty if unreadable. Without stdio, which would allocate. */
char *lowgemm_read_text(const char *folder, const char *name, char *text, size_t size);

#endif
