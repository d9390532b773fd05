/* How far a result may lie from float64. This is a worst case, so it holds for any data. */
#ifndef LOWGEMM_TESTS_BOUND_H
#define LOWGEMM_TESTS_BOUND_H

#include "samples/exact.h"
#include "samples/sources.h"

/* What the bound needs to know of one output column. */
typedef struct {
    size_t k;
    double sum;   /* of the weights' magnitudes */
    double reach; /* no weight, nor a term of one such as scale * zero point, is larger */
} Column;

Column measure_column(const Source *source, const Dense *dense, size_t n);

/* For a row whose largest magnitude is `largest`: the error of the fp32 arithmetic, which is not
 * finite where that may overflow, and the error of quantizing the row. */
double rounding_bound(Column column, lowgemm_compute compute, double largest);
double quantizing_bound(Column column, lowgemm_compute compute, double largest);

#endif
