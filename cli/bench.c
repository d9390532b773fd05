/* `lowgemm bench`. Each round times every product of a layer and the machine's limits once, so a
 * noisy neighbour slows them alike. The best round counts. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "exact.h"
#include "options.h"
#include "report.h"
#include "sources.h"

enum {
    MOST_UNCACHED_ROWS = 16, /* such batches mostly wait for memory in a real model */
    ERROR_ROWS = 4,
};
static const double shortest_timing = 0.005;

/* One matrix, packed as many times over as it takes to outgrow the caches. */
typedef struct {
    lowgemm_weights **all;
    size_t count;
    lowgemm_info info;
    double packing_seconds; /* of the fastest */
} Copies;

typedef struct {
    const Options *options;
    const char *tier;
    Report report;
    Guarded memory;
    Copies copies;
    void *x[FLOAT_TYPES], *y;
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

static Copies pack_copies(const Source *source, bool many) {
    Copies copies = {.count = many ? UNCACHED_BYTES / source_bytes(source) + 1 : 1,
                     .info.struct_size = sizeof copies.info,
                     .packing_seconds = INFINITY};
    copies.all = allocate(copies.count, sizeof(lowgemm_weights *));
    size_t count = 0;
    do {
        double start = seconds_now();
        require(source_pack(source, &copies.all[count]));
        copies.packing_seconds = fmin(copies.packing_seconds, seconds_now() - start);
        if (!count) require(lowgemm_describe(copies.all[0], &copies.info));
    } while (++count < copies.count && count * copies.info.bytes < UNCACHED_BYTES);
    copies.count = count;
    return copies;
}

static void free_copies(Copies *copies) {
    for (size_t i = 0; i < copies->count; i++) lowgemm_free(copies->all[i]);
    free(copies->all);
}

static void *gaussian_array(lowgemm_type type, size_t count, Random random) {
    void *array = allocate(count, element_bytes(type));
    for (size_t i = 0; i < count; i++) store_element(type, array, i, random_normal(&random));
    return array;
}

/* Refills a plain MatMulNBits source through the quantizer. Returns the relative error. */
static double quantize_into(Source *source) {
    size_t count = source->n * source->k;
    float *floats = gaussian_array(LOWGEMM_F32, count, (Random){3});
    lowgemm_matrix matrix = {.struct_size = sizeof matrix,
                             .n = source->n,
                             .k = source->k,
                             .bits = source->format->bits,
                             .block_size = source->format->block_size,
                             .data = floats,
                             .data_bytes = count * sizeof *floats};
    lowgemm_weights *weights;
    require(lowgemm_quantize(&matrix, &weights));
    require(lowgemm_to_nbits(weights, source->codes.data, source->codes.bytes, source->scales.data,
                             source->scales.bytes, NULL, 0));
    Dense dense = dense_from(weights);
    double wrong = 0;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        wrong += pow(dense.values[i] - floats[i], 2);
        total += pow(floats[i], 2);
    }
    free(dense.values);
    lowgemm_free(weights);
    free(floats);
    return sqrt(wrong / total);
}

static lowgemm_input input_of(const Bench *bench, const Product *product) {
    return (lowgemm_input){.struct_size = sizeof(lowgemm_input),
                           .rows = product->m,
                           .data = bench->x[product->type],
                           .type = product->type,
                           .compute = product->compute};
}

static lowgemm_status multiply(const Bench *bench, const Product *product, size_t copy) {
    lowgemm_input x = input_of(bench, product);
    lowgemm_output y = {.struct_size = sizeof y, .data = bench->y, .type = product->type};
    return lowgemm_matmul(bench->copies.all[copy], &x, &y, product->limits->threads);
}

/* Of the product that ran last, over rows spread from its first to its last. */
static double relative_error(const Bench *bench, const Product *product, const Dense *dense) {
    lowgemm_input x = input_of(bench, product);
    double *exact = allocate(dense->n, sizeof *exact);
    size_t rows = product->m < ERROR_ROWS ? product->m : ERROR_ROWS;
    double wrong = 0;
    double total = 0;
    for (size_t i = 0; i < rows; i++) {
        size_t row = i ? i * (product->m - 1) / (rows - 1) : 0;
        exact_row(dense, &x, row, exact);
        for (size_t n = 0; n < dense->n; n++) {
            wrong += pow(load_element(product->type, bench->y, row * dense->n + n) - exact[n], 2);
            total += pow(exact[n], 2);
        }
    }
    free(exact);
    return wrong == 0 ? 0 : sqrt(wrong / total);
}

static double seconds_a_cached_call(const Bench *bench, const Product *product) {
    size_t calls = 0;
    double start = seconds_now();
    double elapsed = 0;
    for (size_t batch = 1; elapsed < shortest_timing; batch *= 2) {
        for (size_t i = 0; i < batch; i++) require(multiply(bench, product, 0));
        calls += batch;
        elapsed = seconds_now() - start;
    }
    return elapsed / (double)calls;
}

/* Goes through all of the copies, and takes the best slice, as the memory limit does. */
static double seconds_an_uncached_call(const Bench *bench, const Product *product) {
    size_t calls = (SLICE_BYTES - 1) / bench->copies.info.bytes + 1;
    size_t copy = 0;
    double best = INFINITY;
    while (copy < bench->copies.count) {
        /* The last slice takes what would be left over. */
        if (copy + 2 * calls > bench->copies.count) calls = bench->copies.count - copy;
        double start = seconds_now();
        for (size_t i = 0; i < calls; i++) require(multiply(bench, product, copy++));
        best = fmin(best, (seconds_now() - start) / (double)calls);
    }
    return best;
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
            times[i * rounds + round] = products[i].uncached
                                            ? seconds_an_uncached_call(bench, &products[i])
                                            : seconds_a_cached_call(bench, &products[i]);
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
    Dense dense = dense_from(bench->copies.all[0]);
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
        lowgemm_status status = multiply(bench, &product, 0);
        if (status == LOWGEMM_UNSUPPORTED) {
            fprintf(stderr, "skipped for %s: %s\n", format, lowgemm_last_error());
            refused[product.compute] = true;
            continue;
        }
        require(status);
        product.error = relative_error(bench, &product, &dense);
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
    bench->copies = pack_copies(&source, many);
    layer.info = bench->copies.info;
    layer.packing = (double)source_bytes(&source) / bench->copies.packing_seconds;
    source_free(&source);

    size_t rows = largest_of(&options->m);
    for (size_t type = 0; type < FLOAT_TYPES; type++)
        bench->x[type] = selects(&options->types, type)
                             ? gaussian_array((lowgemm_type)type, rows * k, (Random){2})
                             : NULL;
    bench->y = allocate(rows * n, sizeof(float));
    measure_layer(bench, layer);
    free(bench->y);
    for (size_t type = 0; type < FLOAT_TYPES; type++) free(bench->x[type]);
    free_copies(&bench->copies);
}

/* One row by 16 x 32 weights, on the default threads. */
static double tiny_call_seconds(void) {
    float values[16 * 32];
    for (size_t i = 0; i < COUNT(values); i++) values[i] = (float)(i % 7) - 3;
    lowgemm_matrix matrix = {.struct_size = sizeof matrix,
                             .n = 16,
                             .k = 32,
                             .data = values,
                             .data_bytes = sizeof values};
    lowgemm_weights *weights;
    require(lowgemm_quantize(&matrix, &weights));
    float y[16];
    Bench bench = {.copies.all = &weights, .x[LOWGEMM_F32] = values, .y = y};
    Product product = {.m = 1, .limits = &(Limits){.threads = 0}};
    double best = INFINITY;
    for (int round = 0; round < 9; round++)
        best = fmin(best, seconds_a_cached_call(&bench, &product));
    lowgemm_free(weights);
    return best;
}

static void set_defaults(Options *options) {
    size_t all;
    require(lowgemm_default_threads(&all));
    char threads[32];
    snprintf(threads, sizeof threads, "1,%zu", all);
    bool quick = options->quick;
    default_to(options, &options->formats,
               quick ? "nbits4-32"
                     : "nbits2-32,nbits4-32,nbits4-128,nbits8-32,Q4_0,Q4_K,Q6_K,Q8_0");
    default_to(options, &options->modes, "int8");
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
