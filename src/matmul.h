/* The product as the Python extension needs it, beyond the public header. Only the static library
 * has this symbol, and it may change in any release. */
#ifndef LOWGEMM_MATMUL_H
#define LOWGEMM_MATMUL_H

#include "lowgemm.h"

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

/* lowgemm_matmul, with the same bits. A stopped product returns LOWGEMM_OK and leaves some of Y
 * unwritten. */
lowgemm_status lowgemm_controlled_matmul(const lowgemm_weights *weights, const lowgemm_input *x,
                                         const lowgemm_output *y, Control control);

#endif
