#include "bench/workload.h"

#include <math.h>
#include <stdlib.h>

enum { ERROR_ROWS = 4 };
static const double shortest_timing = 0.005;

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

static void *gaussian_array(lowgemm_type type, size_t count, Random random) {
    void *array = allocate(count, element_bytes(type));
    for (size_t i = 0; i < count; i++) store_element(type, array, i, random_normal(&random));
    return array;
}

Workload workload_make(const Source *source, bool uncached, size_t rows, const List *types) {
    Workload workload = {.copies = pack_copies(source, uncached),
                         .y = allocate(rows * source->n, sizeof(float))};
    for (size_t type = 0; type < FLOAT_TYPES; type++)
        if (selects(types, type))
            workload.x[type] = gaussian_array((lowgemm_type)type, rows * source->k, (Random){2});
    return workload;
}

void workload_free(Workload *workload) {
    for (size_t i = 0; i < workload->copies.count; i++) lowgemm_free(workload->copies.all[i]);
    free(workload->copies.all);
    for (size_t type = 0; type < FLOAT_TYPES; type++) free(workload->x[type]);
    free(workload->y);
}

double quantize_into(Source *source) {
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

static lowgemm_input input_of(const Workload *workload, const Product *product) {
    return (lowgemm_input){.struct_size = sizeof(lowgemm_input),
                           .rows = product->m,
                           .data = workload->x[product->type],
                           .type = product->type,
                           .compute = product->compute};
}

lowgemm_status workload_run(const Workload *workload, const Product *product, size_t copy) {
    lowgemm_input x = input_of(workload, product);
    lowgemm_output y = {.struct_size = sizeof y, .data = workload->y, .type = product->type};
    return lowgemm_matmul(workload->copies.all[copy], &x, &y, product->limits->threads);
}

/* Over rows spread from the first to the last. */
double workload_error(const Workload *workload, const Product *product, const Dense *dense) {
    lowgemm_input x = input_of(workload, product);
    double *exact = allocate(dense->n, sizeof *exact);
    size_t rows = product->m < ERROR_ROWS ? product->m : ERROR_ROWS;
    double wrong = 0;
    double total = 0;
    for (size_t i = 0; i < rows; i++) {
        size_t row = i ? i * (product->m - 1) / (rows - 1) : 0;
        exact_row(dense, &x, row, exact);
        for (size_t n = 0; n < dense->n; n++) {
            wrong +=
                pow(load_element(product->type, workload->y, row * dense->n + n) - exact[n], 2);
            total += pow(exact[n], 2);
        }
    }
    free(exact);
    return wrong == 0 ? 0 : sqrt(wrong / total);
}

static double seconds_a_cached_call(const Workload *workload, const Product *product) {
    size_t calls = 0;
    double start = seconds_now();
    double elapsed = 0;
    for (size_t batch = 1; elapsed < shortest_timing; batch *= 2) {
        for (size_t i = 0; i < batch; i++) require(workload_run(workload, product, 0));
        calls += batch;
        elapsed = seconds_now() - start;
    }
    return elapsed / (double)calls;
}

/* Goes through all of the copies, and takes the best slice, as the memory limit does. */
static double seconds_an_uncached_call(const Workload *workload, const Product *product) {
    size_t calls = (SLICE_BYTES - 1) / workload->copies.info.bytes + 1;
    size_t copy = 0;
    double best = INFINITY;
    while (copy < workload->copies.count) {
        /* The last slice takes what would be left over. */
        if (copy + 2 * calls > workload->copies.count) calls = workload->copies.count - copy;
        double start = seconds_now();
        for (size_t i = 0; i < calls; i++) require(workload_run(workload, product, copy++));
        best = fmin(best, (seconds_now() - start) / (double)calls);
    }
    return best;
}

double workload_seconds(const Workload *workload, const Product *product) {
    return product->uncached ? seconds_an_uncached_call(workload, product)
                             : seconds_a_cached_call(workload, product);
}

double tiny_call_seconds(void) {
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
    Workload workload = {.copies.all = &weights, .x[LOWGEMM_F32] = values, .y = y};
    Product product = {.m = 1, .limits = &(Limits){.threads = 0}};
    double best = INFINITY;
    for (int round = 0; round < 9; round++)
        best = fmin(best, seconds_a_cached_call(&workload, &product));
    lowgemm_free(weights);
    return best;
}
