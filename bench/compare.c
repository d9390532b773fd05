/* Times builds of the library against each other, loaded into one process and called in turn:
 *
 *     compare BASE.so OTHER.so... [--format --mode --m --n --k --threads --rounds --cached]
 *
 * The options are those of `lowgemm bench`, whose made-up layers it uses. The linker sends their
 * calls to the __wrap_ functions here. It fails if two builds give different bits. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/workload.h"

enum { MOST_BUILDS = 8, MOST_ROUNDS = 1000, COLD_ROWS = 16 };
#define SHORTEST_TURN 0.002

/* clang-format off */
#define FOR_EACH_CALL(X)                                                                           \
    X(from_nbits, (const lowgemm_nbits *s, lowgemm_weights **w), (s, w))                           \
    X(from_xnnpack, (const lowgemm_xnnpack *s, lowgemm_weights **w), (s, w))                       \
    X(from_ggml, (const char *t, const void *d, size_t b, size_t n, size_t k, lowgemm_weights **w),\
      (t, d, b, n, k, w))                                                                          \
    X(describe, (const lowgemm_weights *w, lowgemm_info *i), (w, i))                               \
    X(matmul, (const lowgemm_weights *w, const lowgemm_input *x, const lowgemm_output *y, size_t t),\
      (w, x, y, t))
/* clang-format on */

#define FIELD(name, parameters, arguments) lowgemm_status(*name) parameters;
typedef struct {
    FOR_EACH_CALL(FIELD)
    void (*free)(lowgemm_weights *weights);
    const char *(*last_error)(void);
    Workload workload;
    size_t next_copy;
    double seconds[MOST_ROUNDS];
} Build;

static Build builds[MOST_BUILDS], *current;
static size_t build_count;

#define FORWARD(name, parameters, arguments)                                                       \
    lowgemm_status __wrap_lowgemm_##name parameters {                                              \
        lowgemm_status status = current->name arguments;                                           \
        if (status && status != LOWGEMM_UNSUPPORTED) die("%s", current->last_error());             \
        return status;                                                                             \
    }
FOR_EACH_CALL(FORWARD)

void __wrap_lowgemm_free(lowgemm_weights *weights) {
    current->free(weights);
}

static void find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    if (!address) die("%s", dlerror());
    memcpy(function, &address, sizeof address);
}

static void load(const char *path) {
    if (build_count == MOST_BUILDS) die("compare takes at most %d builds", MOST_BUILDS);
    Build *build = &builds[build_count++];
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) die("%s", dlerror());
#define FIND(name, ...) find(library, "lowgemm_" #name, &build->name);
    FOR_EACH_CALL(FIND)
    FIND(free, )
    FIND(last_error, )
}

#define EACH_BUILD for (current = builds; current < builds + build_count; current++)

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The machine's speed drifts, so this takes the median over rounds of each round's own ratio. */
static double speed_over_base(const Build *build, size_t rounds) {
    double ratios[MOST_ROUNDS];
    for (size_t i = 0; i < rounds; i++) ratios[i] = builds[0].seconds[i] / build->seconds[i];
    qsort(ratios, rounds, sizeof *ratios, by_value);
    return ratios[rounds / 2];
}

/* Turns are short, so that neighbouring ones meet the machine in the same state. */
static double seconds_a_call(const Product *product) {
    const double start = seconds_now();
    double elapsed;
    size_t calls = 0;
    do {
        require(workload_run(&current->workload, product,
                             current->next_copy++ % current->workload.copies.count));
        calls++;
        elapsed = seconds_now() - start;
    } while (elapsed < SHORTEST_TURN);
    return elapsed / (double)calls;
}

/* Prints one row. Returns whether all builds gave the same bits. */
static bool race(const Source *source, Product product, size_t rounds, const char *tier) {
    static Guarded memory;
    Limits limits = *product.limits;
    current = builds;
    if (workload_run(&current->workload, &product, 0)) return true; /* the format lacks the mode */
    for (size_t round = 0; round < rounds; round++) {
        EACH_BUILD current->seconds[round] = seconds_a_call(&product);
        if (round % 16 == 0) raise_limits(&limits, tier, &memory);
    }
    const double work = (double)product.m * (double)source->n * (double)source->k;
    const PeakKind peak = product.compute == LOWGEMM_COMPUTE_FP32 ? PEAK_FLOAT : PEAK_LOW_BIT;
    printf("%-14s %-8s %6zux%-5zu M=%-4zu T=%zu", source->format->name, mode_name(product.compute),
           source->n, source->k, product.m, limits.threads);
    bool same = true;
    EACH_BUILD {
        double best = INFINITY;
        for (size_t round = 0; round < rounds; round++) best = fmin(best, current->seconds[round]);
        double share = fmax(work / limits.multiply_adds[peak],
                            product.uncached ? (double)source_bytes(source) / limits.bytes : 0);
        printf(" | %5.1f GOP/s %3.0f%%", 2e-9 * work / best, 100 * share / best);
        if (current > builds) printf(" %5.3fx", speed_over_base(current, rounds));
        same &= !memcmp(current->workload.y, builds[0].workload.y,
                        product.m * source->n * sizeof(float));
    }
    printf("%s\n", same ? "" : "  DIFFERENT BITS");
    fflush(stdout);
    return same;
}

#define EACH(item, list)                                                                           \
    for (const size_t *item = (list).items; item < (list).items + (list).count; item++)

static bool race_on(const Source *source, size_t m, const Options *options, const char *tier) {
    const bool uncached = m <= COLD_ROWS && !options->cached;
    bool same = true;
    EACH_BUILD current->workload = workload_make(source, uncached, m, &(List){1, {LOWGEMM_F32}});
    EACH(mode, options->modes) {
        EACH(threads, options->threads) {
            Product product = {.m = m,
                               .compute = (lowgemm_compute)*mode,
                               .uncached = uncached,
                               .limits = &(Limits){.threads = *threads}};
            same &= race(source, product, options->rounds.items[0], tier);
        }
    }
    EACH_BUILD workload_free(&current->workload);
    return same;
}

int main(int count, char **arguments) {
    static Options options;
    (void)count;
    for (arguments++; *arguments && **arguments != '-'; arguments++) load(*arguments);
    if (!build_count) die("usage: compare BASE.so OTHER.so... [options of `lowgemm bench`]");
    parse_options("bench", arguments, &options);
    if (options.quick || options.json || options.types.count || options.compare)
        die("compare takes no --quick, --json, --dtype or --compare");
    default_to(&options, &options.formats, "Q4_0,Q8_0,Q4_K,Q6_K");
    default_to(&options, &options.modes, "int8");
    default_to(&options, &options.m, "1,8,512");
    default_to(&options, &options.n, "4096");
    default_to(&options, &options.k, "4096");
    default_to(&options, &options.threads, "1");
    default_to(&options, &options.rounds, "41");
    const char *tier;
    require(lowgemm_isa(&tier));
    printf("%s on %s: each build's best round, its share of the limit, its speed over the first\n",
           tier, cpu_name());

    bool same = true;
    Source source = {0};
    EACH(index, options.formats) EACH(n, options.n) EACH(k, options.k) {
        const Format *format = format_at(*index);
        if (*k % format->k_multiple)
            die("%s needs a K that is a multiple of %zu", format->name, format->k_multiple);
        source_make(&source, format, *n, *k, FILL_RANDOM, &(Random){1});
        EACH(m, options.m) same &= race_on(&source, *m, &options, tier);
    }
    source_free(&source);
    return !same;
}
