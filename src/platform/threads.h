/* How many threads to use. */
#ifndef LOWGEMM_THREADS_H
#define LOWGEMM_THREADS_H

#include "lowgemm.h"

/* Replaces 0 with the default, and caps the count at what OpenMP can be trusted to start. */
lowgemm_status lowgemm_resolve_threads(size_t *threads);

/* For a count that numbers the threads, and so has no default. */
lowgemm_status lowgemm_check_thread_count(size_t threads);

/* As many of those threads as the process has CPUs for. */
size_t lowgemm_team_size(size_t threads);

#endif
