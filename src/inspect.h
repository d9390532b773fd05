/* What `lowgemm check`, `lowgemm info` and the tests need beyond the public header: every tier in
 * one process. Only the static library has these symbols, and they may change in any release. */
#ifndef LOWGEMM_INSPECT_H
#define LOWGEMM_INSPECT_H

#include "lowgemm.h"

typedef struct Tier Tier;

typedef struct {
    const char *name;
    bool built;    /* false when the compiler or LOWGEMM_TIERS left it out */
    bool runnable; /* built, and this CPU and OS run it */
    bool fused;    /* rounds a multiply-add once */
} TierInfo;

/* This architecture's tiers by index, lowest first and starting with "scalar", then NULL. */
const Tier *lowgemm_tier_at(size_t index);
TierInfo lowgemm_tier_info(const Tier *tier);

/* The scalar reference, rounding as the tiers with or without a fused multiply-add do. */
const Tier *lowgemm_reference_tier(bool fused);

/* Weights that this thread packs from now on, and attention that it prepares, run on `tier`. NULL
 * restores the process's own. */
void lowgemm_force_tier(const Tier *tier);

/* The weight classes by index, then NULL; and the name of the class that `weights` belong to. */
const char *lowgemm_class_name(size_t index);
const char *lowgemm_class_of(const lowgemm_weights *weights);

/* The name of the tier whose kernel serves a class in a mode, or NULL where the mode is refused. */
const char *lowgemm_kernel_source(const Tier *tier, size_t class_index, lowgemm_compute compute);

typedef struct Kernel Kernel;

typedef struct {
    const char *name;
    size_t most_rows; /* of a batch that it takes; 0 for any */
    size_t tile_rows, tile_columns;
} KernelInfo;

/* A built tier's own kernels by index, in order of preference, then NULL. */
const Kernel *lowgemm_kernel_at(const Tier *tier, size_t index);
KernelInfo lowgemm_kernel_info(const Kernel *kernel);

/* The kernel that multiplies a batch of `rows` rows, or NULL where the mode is refused. */
const Kernel *lowgemm_kernel_for(const lowgemm_weights *weights, lowgemm_compute compute,
                                 size_t rows);

/* One block of a GGUF type, enough to make up valid ones: any bytes will do, except for the
 * `scale_count` adjacent scales of `scale_bytes` each (2: fp16, 1: E8M0) at `scale_offset`. */
typedef struct {
    size_t weights, bytes;
    size_t scale_offset, scale_count, scale_bytes;
    bool scattered; /* the scale's nibbles are the top ones of four 16-bit words */
} GgmlBlockInfo;

/* For the type that lowgemm_ggml_type(index) names. */
GgmlBlockInfo lowgemm_ggml_block(size_t index);

#endif
