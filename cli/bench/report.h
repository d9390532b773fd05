/* The results of `lowgemm bench`, as a table or as JSON, printed as they come. */
#ifndef LOWGEMM_CLI_REPORT_H
#define LOWGEMM_CLI_REPORT_H

#include "bench/machine.h"

typedef struct {
    size_t m;
    lowgemm_compute compute;
    lowgemm_type type;
    const char *kernel;
    const Limits *limits; /* which has the thread count */
    bool uncached;        /* each call's weights came from memory */
    double best, median;  /* seconds a call */
    double error;         /* relative, against float64 */
} Product;

typedef struct {
    const char *format;
    lowgemm_info info;
    double packing;            /* source bytes a second */
    double quantization_error; /* relative; 0 for weights that were made up as codes */
    const Limits *limits;
    size_t limit_count;
    const Product *products;
    size_t product_count;
} Layer;

typedef struct {
    bool json;
    size_t layers; /* so far */
} Report;

void report_start(const Report *report, const char *tier, double call_seconds);
void report_layer(Report *report, const Layer *layer);
void report_end(const Report *report);

#endif
