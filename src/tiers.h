/* The list of tiers, and the choice among them. */
#ifndef LOWGEMM_TIERS_H
#define LOWGEMM_TIERS_H

#include "kernels/contract.h"

struct Tier {
    const char *name;
    unsigned feature;       /* from cpu.h */
    const Kernels *kernels; /* NULL when not built */
};

/* The best tier for a CPU with these features, at most `cap` unless that is NULL or empty. */
lowgemm_status lowgemm_choose_tier(unsigned features, const char *cap, const Tier **tier);

/* The tier for new weights. */
lowgemm_status lowgemm_current_tier(const Tier **tier);

/* The tier's own kernel or the one that it inherits; NULL where the class has no such mode. */
const Kernel *lowgemm_find_kernel(const Tier *tier, ClassId class_id, lowgemm_compute compute);

#endif
