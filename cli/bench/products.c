/* `lowgemm bench`. Each round times every product of a layer and the machine's limits once, so a
 * noisy neighbour slows them alike. The best round counts. */
#include <stdio.h>
#include <stdlib.h>

#include "bench/workload.h"
#include "platform/cpu_count.h"

enum { MOST_UNCACHED_ROWS = 16 }; /* such batches mostly wait for memory in a real model */

#if defined(_OPENMP) || defined(WINDOWS_POOL)
static const bool has_threads = true;
#else
static const bool has_threads = false;
#endif

typedef struct {
    const Options *options;
    const char *tier;
    Report report;
    Guarded memory;
    Workload workload;
} Bench;

static size_t largest_of(const List *list) {
    size_t largest = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] > largest) largest = list->items[i];
    return largest;
}

static bool is_uncached(const Options *options, size_t m) {
    return !options->cached && m <= MOST_UNCACHED_ROWS;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_products(Bench *bench, Product *products, size_t count, Limits *limits) {
    size_t rounds = bench->options->rounds.items[0];
    double *times = allocate(count * rounds, sizeof *times);
    for (size_t round = 0; round < rounds; round++) {
        for (size_t i = 0; i < bench->options->threads.count; i++)
            raise_limits(&limits[i], bench->tier, &bench->memory);
        for (size_t i = 0; i < count; i++)
            times[i * rounds + round] = workload_seconds(&bench->workload, &products[i]);
    }
    for (size_t i = 0; i < count; i++) {
        double *own = times + i * rounds;
        qsort(own, rounds, sizeof *own, compare_doubles);
        products[i].best = own[0];
        products[i].median = own[rounds / 2];
    }
    free(times);
}

/* Takes the last digit off a mixed-radix number, and returns that item of the list. */
static size_t take(const List *list, size_t *number) {
    size_t item = list->items[*number % list->count];
    *number /= list->count;
    return item;
}

/* Runs each combination of the options once, for its error. Returns how many the weights serve. */
static size_t list_products(const Bench *bench, const char *format, const Limits *limits,
                            Product *products, size_t combinations) {
    const Options *options = bench->options;
    Dense dense = dense_from(bench->workload.copies.all[0]);
    bool refused[MODES] = {false};
    size_t count = 0;
    for (size_t i = 0; i < combinations; i++) {
        size_t digits = i / options->threads.count;
        Product product = {.limits = &limits[i % options->threads.count]};
        product.type = (lowgemm_type)take(&options->types, &digits);
        product.m = take(&options->m, &digits);
        product.compute = (lowgemm_compute)take(&options->modes, &digits);
        product.uncached = is_uncached(options, product.m);
        if (refused[product.compute]) continue;
        lowgemm_status status = workload_run(&bench->workload, &product, 0);
        if (status == LOWGEMM_UNSUPPORTED) {
            fprintf(stderr, "skipped for %s: %s\n", format, lowgemm_last_error());
            refused[product.compute] = true;
            continue;
        }
        require(status);
        product.kernel = lowgemm_kernel_info(lowgemm_kernel_for(bench->workload.copies.all[0],
                                                                product.compute, product.m))
                             .name;
        product.error = workload_error(&bench->workload, &product, &dense);
        products[count++] = product;
    }
    free(dense.values);
    return count;
}

static void measure_layer(Bench *bench, Layer layer) {
    const Options *options = bench->options;
    Limits *limits = allocate(options->threads.count, sizeof *limits);
    for (size_t i = 0; i < options->threads.count; i++)
        limits[i].threads = options->threads.items[i];
    size_t combinations =
        options->modes.count * options->m.count * options->types.count * options->threads.count;
    Product *products = allocate(combinations, sizeof *products);
    layer.limits = limits;
    layer.limit_count = options->threads.count;
    layer.products = products;
    layer.product_count = list_products(bench, layer.format, limits, products, combinations);
    if (layer.product_count) {
        time_products(bench, products, layer.product_count, limits);
        report_layer(&bench->report, &layer);
    }
    free(products);
    free(limits);
}

static void bench_layer(Bench *bench, const Format *format, size_t n, size_t k, bool quantize) {
    const Options *options = bench->options;
    if (k % format->k_multiple) {
        fprintf(stderr, "skipped for %s: K=%zu is no multiple of %zu\n", format->name, k,
                format->k_multiple);
        return;
    }
    Source source = {0};
    source_make(&source, format, n, k, FILL_RANDOM, &(Random){1});
    Layer layer = {.format = format->name};
    if (quantize) layer.quantization_error = quantize_into(&source);
    bool many = false;
    for (size_t i = 0; i < options->m.count; i++) many |= is_uncached(options, options->m.items[i]);
    bench->workload = workload_make(&source, many, largest_of(&options->m), &options->types);
    layer.info = bench->workload.copies.info;
    layer.packing = (double)source_bytes(&source) / bench->workload.copies.packing_seconds;
    source_free(&source);
    measure_layer(bench, layer);
    workload_free(&bench->workload);
}

static void set_defaults(Options *options) {
    size_t all;
    require(lowgemm_default_threads(&all));
    if (all > lowgemm_allowed_cpus()) all = lowgemm_allowed_cpus();
    char threads[32];
    snprintf(threads, sizeof threads, "1,%zu", has_threads ? all : 1);
    bool quick = options->quick;
    default_to(options, &options->formats,
               quick ? "nbits4-32"
                     : "nbits2-32,nbits4-32,nbits4-128,nbits8-32,Q4_0,Q4_K,Q6_K,Q8_0");
    default_to(options, &options->modes, options->attention ? "fp32" : "int8");
    default_to(options, &options->types, "f32");
    default_to(options, &options->m, quick ? "1,256" : "1,8,512");
    default_to(options, &options->n, quick ? "2048" : "4096");
    default_to(options, &options->k, quick ? "2048" : "4096");
    default_to(options, &options->threads, threads);
    default_to(options, &options->rounds, quick ? "5" : "9");
}

int run_bench(Options *options) {
    bool quantize = options->quick && !options->formats.count;
    set_defaults(options);
    if ((uint64_t)largest_of(&options->n) * largest_of(&options->k) > UINT64_C(1) << 40)
        die("--n times --k must be at most 2^40");
    if (!has_threads && largest_of(&options->threads) > 1)
        fputs("--threads: this build has no OpenMP, so everything runs on one thread\n", stderr);
    else if (largest_of(&options->threads) > lowgemm_allowed_cpus())
        fprintf(stderr,
                "--threads: a product uses at most %zu, the CPUs that this process may use\n",
                lowgemm_allowed_cpus());
    if (options->attention) return bench_attention(options);
    if (options->recurrent) return bench_recurrent(options);
    Bench bench = {.options = options, .report.json = options->json};
    require(lowgemm_isa(&bench.tier));
    report_start(&bench.report, bench.tier, tiny_call_seconds());
    for (size_t i = 0; i < options->formats.count * options->n.count * options->k.count; i++) {
        size_t digits = i;
        size_t k = take(&options->k, &digits);
        size_t n = take(&options->n, &digits);
        bench_layer(&bench, format_at(take(&options->formats, &digits)), n, k, quantize);
    }
    report_end(&bench.report);
    guarded_free(&bench.memory);
    if (!bench.report.layers) die("nothing was left to measure");
    return 0;
}
