/* The list of tiers, and the choice among them. */
#ifndef LOWGEMM_TIERS_H
#define LOWGEMM_TIERS_H

#include "kernels/contract.h"

struct Tier {
    const char *name;
    unsigned feature;       /* from cpu.h: what a CPU needs to be given this tier */
    unsigned implied;       /* the features that every such CPU has besides */
    const Kernels *kernels; /* NULL when not built */
};

/* The best tier for a CPU with these features, at most `cap` unless that is NULL or empty. */
lowgemm_status lowgemm_choose_tier(unsigned features, const char *cap, const Tier **tier);

/* The tier for new weights. */
lowgemm_status lowgemm_current_tier(const Tier **tier);

/* The best kernel that the tier's CPUs run, for a batch of `rows` input rows; NULL where the class
 * has no such mode. */
const Kernel *lowgemm_find_kernel(const Tier *tier, ClassId class_id, lowgemm_compute compute,
                                  size_t rows);

#endif
