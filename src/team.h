/* OpenMP's threads, for the calls that do all their stages at once. */
#ifndef LOWGEMM_TEAM_H
#define LOWGEMM_TEAM_H

#include "lowgemm.h"

/* Waking and joining OpenMP's threads takes as long as a good part of this many multiply-adds. */
#define WORK_PER_TEAM ((uint64_t)1 << 20)

/* A stoppable product is cut into parts of about so many multiply-adds: some milliseconds. */
#define WORK_PER_POLL ((uint64_t)1 << 28)

typedef struct {
    size_t threads;
    /* The host keeps an OpenMP team of that size, so use it whole even beyond the allowed CPUs:
     * libgomp ends and starts threads whenever the size changes. */
    bool hosts_team;
    /* Optional. Asked between parts, only on the caller's thread, and not again once it is true. */
    bool (*should_stop)(void *context);
    void *context;
} Control;

static inline bool stop_wanted(const Control *control) {
    return control->should_stop && control->should_stop(control->context);
}

/* Runs `work` on up to so many threads, the caller's among them. Without OpenMP that is one. */
void lowgemm_run_team(size_t threads, void (*work)(void *context, bool is_caller), void *context);

/* A barrier, from within `work`. */
void lowgemm_wait_for_team(void);

#endif
