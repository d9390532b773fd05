#include "kernels/tiers.h"

#include "base/errors.h"
#include "built_tiers.h"
#include "platform/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Lowest first. CMake defines each KERNELS_ name, as NULL for a tier that it could not build. */
static const Tier TIERS[] = {
    {"scalar", 0, 0, &lowgemm_kernels_scalar},
#if defined(__x86_64__)
    {"sse2", CPU_SSE2, 0, KERNELS_sse2},
    {"sse41", CPU_SSE41, CPU_SSE2, KERNELS_sse41},
    {"avx2", CPU_AVX2, CPU_SSE2 | CPU_SSE41, KERNELS_avx2},
    {"avxvnni", CPU_AVXVNNI, CPU_SSE2 | CPU_SSE41 | CPU_AVX2, KERNELS_avxvnni},
    {"avx512", CPU_AVX512, CPU_SSE2 | CPU_SSE41 | CPU_AVX2, KERNELS_avx512},
    {"avx512vnni", CPU_AVX512VNNI, CPU_SSE2 | CPU_SSE41 | CPU_AVX2 | CPU_AVX512,
     KERNELS_avx512vnni},
#elif defined(__aarch64__)
    {"neon", CPU_NEON, 0, KERNELS_neon},
    {"dotprod", CPU_DOTPROD, CPU_NEON, KERNELS_dotprod},
    {"i8mm", CPU_I8MM, CPU_NEON | CPU_DOTPROD, KERNELS_i8mm},
#endif
};

static const Tier FUSED_SCALAR = {"scalar", 0, 0, &lowgemm_kernels_scalar_fused};

static THREAD_LOCAL const Tier *forced_tier;

const Tier *lowgemm_tier_at(size_t index) {
    return index < sizeof TIERS / sizeof *TIERS ? &TIERS[index] : NULL;
}

static const char *tier_name(size_t index) {
    return lowgemm_tier_at(index) ? TIERS[index].name : NULL;
}

static bool runs_on(const Tier *tier, unsigned features) {
    return tier->kernels && (features & tier->feature) == tier->feature;
}

TierInfo lowgemm_tier_info(const Tier *tier) {
    return (TierInfo){.name = tier->name,
                      .built = tier->kernels != NULL,
                      .runnable = runs_on(tier, lowgemm_cpu_features()),
                      .fused = tier->kernels && tier->kernels->fused};
}

const Tier *lowgemm_reference_tier(bool fused) {
    return fused ? &FUSED_SCALAR : &TIERS[0];
}

void lowgemm_force_tier(const Tier *tier) {
    forced_tier = tier;
}

lowgemm_status lowgemm_choose_tier(unsigned features, const char *cap, const Tier **tier) {
    size_t top = sizeof TIERS / sizeof *TIERS - 1;
    if (cap && *cap) {
        for (top = 0; tier_name(top) && !lowgemm_same_name(tier_name(top), cap);) top++;
        if (!tier_name(top)) {
            lowgemm_set_error("LOWGEMM_ISA: got \"%.40s\", expected one of", cap);
            lowgemm_list_in_error(tier_name);
            return LOWGEMM_INVALID;
        }
    }
    while (top > 0 && !runs_on(&TIERS[top], features)) top--;
    /* Capped to scalar, a CPU keeps the bits of its best tier. */
    *tier = top ? &TIERS[top] : lowgemm_reference_tier(features & (CPU_AVX2 | CPU_NEON));
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_current_tier(const Tier **tier) {
    static _Atomic(const Tier *) chosen;
    *tier = forced_tier ? forced_tier : atomic_load(&chosen);
    if (*tier) return LOWGEMM_OK;
    TRY(lowgemm_choose_tier(lowgemm_cpu_features(), getenv("LOWGEMM_ISA"), tier));
    atomic_store(&chosen, *tier);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_isa(const char **name) {
    const Tier *tier;
    TRY(check_pointer("name", name));
    TRY(lowgemm_current_tier(&tier));
    *name = tier->name;
    return LOWGEMM_OK;
}

/* Each turn of gemv would look a codebook's entries up again. */
static bool takes_rows(const Kernel *kernel, ClassId class_id, size_t rows) {
    if (!kernel->most_rows) return true;
    return rows <= (has_codebook(&CLASSES[class_id]) ? kernel->tile_rows : kernel->most_rows);
}

static const Kernel *first_that_serves(const Tier *owner, unsigned features, ClassId class_id,
                                       lowgemm_compute compute, size_t rows) {
    const bool integers = compute != LOWGEMM_COMPUTE_LUT && compute != LOWGEMM_COMPUTE_FP32;
    for (const Kernel *kernel = owner->kernels->list; kernel->name; kernel++)
        if (kernel->compute == (integers ? LOWGEMM_COMPUTE_INT8 : compute) &&
            !(kernel->features & ~features) &&
            takes_rows(kernel, class_id, rows * terms_of(compute)))
            return kernel;
    return NULL;
}

/* Walks the kernels from the tier's own down, through the tiers that round as it does. */
static const Kernel *find_kernel(const Tier *tier, ClassId class_id, lowgemm_compute compute,
                                 size_t rows, const Tier **owner) {
    if (compute == LOWGEMM_COMPUTE_LUT && !serves_lut(&CLASSES[class_id])) return NULL;
    const unsigned features = tier->feature | tier->implied;
    const bool fused = tier->kernels->fused;
    for (*owner = tier; (*owner)->feature; --*owner) {
        if (!(*owner)->kernels || (*owner)->kernels->fused != fused) continue;
        const Kernel *kernel = first_that_serves(*owner, features, class_id, compute, rows);
        if (kernel) return kernel;
    }
    *owner = lowgemm_reference_tier(fused);
    return first_that_serves(*owner, features, class_id, compute, rows);
}

const Kernel *lowgemm_find_kernel(const Tier *tier, ClassId class_id, lowgemm_compute compute,
                                  size_t rows) {
    const Tier *owner;
    return find_kernel(tier, class_id, compute, rows, &owner);
}

const char *lowgemm_kernel_source(const Tier *tier, size_t class_index, lowgemm_compute compute) {
    const Tier *owner;
    return tier->kernels && find_kernel(tier, (ClassId)class_index, compute, 1, &owner)
               ? owner->name
               : NULL;
}

const Kernel *lowgemm_kernel_at(const Tier *tier, size_t index) {
    const Kernel *kernel = tier->kernels->list;
    for (; kernel->name && index; index--) kernel++;
    return kernel->name ? kernel : NULL;
}

KernelInfo lowgemm_kernel_info(const Kernel *kernel) {
    return (KernelInfo){kernel->name, kernel->most_rows, kernel->tile_rows, kernel->tile_columns};
}

const char *lowgemm_class_name(size_t index) {
    return index < CLASS_COUNT ? CLASSES[index].name : NULL;
}
