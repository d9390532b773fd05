/* `lowgemm info` */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/data.h"
#include "base/system.h"
#include "inspect.h"
#include "options/options.h"
#include "platform/cpu_count.h"
#include "run/programs.h"

#ifdef STARTS_PROGRAMS
static void print_plug_in(const char *host, const char *name, const char *needs) {
    char *path = find_plug_in(name);
    printf("  %-12s %s%s\n", host, path ? "" : "not built; it needs ", path ? path : needs);
    free(path);
}

static void print_plug_ins(void) {
    puts("\nPlug-ins");
    print_plug_in("llama.cpp", LLAMA_CPP_PLUG_IN, "64 bits, and LOWGEMM_LLAMA_CPP in CMake");
#ifdef ONNXRUNTIME_PLUG_IN
    print_plug_in("onnxruntime", ONNXRUNTIME_PLUG_IN,
                  "that runtime's headers, in ONNXRUNTIME_ROOT");
#endif
}
#else
static void print_plug_ins(void) {}
#endif

/* Returns the tier called `in_use`. */
static const Tier *print_tiers(const char *in_use) {
    const Tier *chosen = NULL;
    puts("\nTiers");
    for (size_t i = 0; lowgemm_tier_at(i); i++) {
        TierInfo info = lowgemm_tier_info(lowgemm_tier_at(i));
        const char *state = info.runnable ? "runs here"
                            : info.built  ? "built, but this CPU or OS cannot run it"
                                          : "not built";
        if (!strcmp(info.name, in_use)) {
            chosen = lowgemm_tier_at(i);
            state = "in use";
        }
        printf("  %-12s %s\n", info.name, state);
    }
    return chosen;
}

static void print_formats(void) {
    printf("\nFormats\n  GGUF        ");
    for (size_t i = 0; lowgemm_ggml_type(i); i++)
        printf("%s %s", i && i % 10 == 0 ? "\n              " : "", lowgemm_ggml_type(i));
    puts("\n  MatMulNBits  nbits{2,4,8}-{16,32,64,128,256}"
         "[-zp,-zpf32,-zpf16,-zpbf16][-f16,-bf16][-gidx]\n"
         "  XNNPACK      qc{4,8}w[-u][-f16,-bf16] qb{4,8}w-{32,96,256,320,512}[-u][-f16,-bf16]");
}

static void print_tiles(const Tier *tier) {
    puts("\nTiles of the tier's own kernels");
    for (size_t i = 0; lowgemm_kernel_at(tier, i); i++) {
        KernelInfo info = lowgemm_kernel_info(lowgemm_kernel_at(tier, i));
        printf("  %-12s %zu x %zu", info.name, info.tile_rows, info.tile_columns);
        if (info.most_rows) printf(", for batches of up to %zu", info.most_rows);
        putchar('\n');
    }
}

static void print_kernels(const Tier *tier) {
    printf("\n%-22s", "Kernels");
    for (size_t mode = 0; mode < MODES; mode++) printf(" %11s", mode_name(mode));
    for (size_t i = 0; lowgemm_class_name(i); i++) {
        printf("\n  %-20s", lowgemm_class_name(i));
        for (size_t mode = 0; mode < MODES; mode++) {
            const char *source = lowgemm_kernel_source(tier, i, (lowgemm_compute)mode);
            printf(" %11s", source ? source : "-");
        }
    }
    putchar('\n');
}

int run_info(Options *options) {
    (void)options;
    const char *tier;
    size_t threads;
    require(lowgemm_isa(&tier));
    require(lowgemm_default_threads(&threads));
    printf("lowgemm  %s\ncpu      %s\ntier     %s\nthreads  %zu\n", lowgemm_version(), cpu_name(),
           tier, threads);
    printf("allowed  cores: %zu, CPUs: %zu\n", lowgemm_allowed_cores(), lowgemm_allowed_cpus());
    print_plug_ins();
    const Tier *chosen = print_tiers(tier);
    print_formats();
    print_tiles(chosen);
    print_kernels(chosen);
    return 0;
}
