/* What the Python extension needs beyond the public header: a product that can be stopped. Only the
 * static library has this symbol, and it may change in any release. */
#ifndef LOWGEMM_MATMUL_H
#define LOWGEMM_MATMUL_H

#include "lowgemm.h"

/* A stoppable product is cut into parts of about so many multiply-adds: some milliseconds. */
#define WORK_PER_POLL ((uint64_t)1 << 28)

/* `wanted` is asked between parts, only on the caller's thread, and not again once it says true. */
typedef struct {
    bool (*wanted)(void *context);
    void *context;
} Stop;

/* lowgemm_matmul, with the same bits. A stopped product returns LOWGEMM_OK and leaves some of Y
 * unwritten. `stop` may be NULL. */
lowgemm_status lowgemm_matmul_until(const lowgemm_weights *weights, const lowgemm_input *x,
                                    const lowgemm_output *y, size_t threads, const Stop *stop);

#endif
