/* What this machine can do at best. */
#ifndef LOWGEMM_CLI_MACHINE_H
#define LOWGEMM_CLI_MACHINE_H

#include "base/system.h"
#include "bench/peak.h"

/* More than a last-level cache holds. It is timed in slices, so that on a busy machine some are
 * not interrupted. */
#define UNCACHED_BYTES ((size_t)256 << 20)
#define SLICE_BYTES (UNCACHED_BYTES / 8)

/* Rates a second, over all of the threads; 0 where one cannot be measured. */
typedef struct {
    size_t threads;
    double multiply_adds[PEAKS];
    double bytes;
    double cycles; /* of one core */
} Limits;

/* Measures once more, and keeps each best. `memory` starts as all zeros and is the caller's. */
void raise_limits(Limits *limits, const char *tier, Guarded *memory);

#endif
