/* One layer of `lowgemm bench`: its data, and the time and error of a product on it. */
#ifndef LOWGEMM_CLI_WORKLOAD_H
#define LOWGEMM_CLI_WORKLOAD_H

#include "bench/report.h"
#include "options/options.h"
#include "samples/exact.h"
#include "samples/sources.h"

/* One matrix, packed as many times over as it takes to outgrow the caches. */
typedef struct {
    lowgemm_weights **all;
    size_t count;
    lowgemm_info info;
    double packing_seconds; /* of the fastest */
} Copies;

typedef struct {
    Copies copies;
    void *x[FLOAT_TYPES], *y;
} Workload;

/* For products of up to `rows` rows of these types. Unless `uncached`, there is one copy. */
Workload workload_make(const Source *source, bool uncached, size_t rows, const List *types);
void workload_free(Workload *workload);

lowgemm_status workload_run(const Workload *workload, const Product *product, size_t copy);

/* The relative error of `product`, which must have run last. */
double workload_error(const Workload *workload, const Product *product, const Dense *dense);

/* Times one round, and returns the seconds a call. */
double workload_seconds(const Workload *workload, const Product *product);

/* Refills a plain MatMulNBits source through the quantizer. Returns the relative error. */
double quantize_into(Source *source);

/* One row by 16 x 32 weights, on the default threads. */
double tiny_call_seconds(void);

#endif
