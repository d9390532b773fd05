/* The product in float64, over the values that lowgemm_dequantize() gives. */
#ifndef LOWGEMM_CLI_EXACT_H
#define LOWGEMM_CLI_EXACT_H

#include "lowgemm.h"

typedef struct {
    size_t n, k;
    float *values; /* [n][k]; the caller frees it */
    float largest; /* in magnitude */
} Dense;

Dense dense_from(const lowgemm_weights *weights);

/* Writes the n products of one row of `x`, before bias and clamp. Returns the row's largest
 * magnitude, which is not finite if any element isn't. */
double exact_row(const Dense *dense, const lowgemm_input *x, size_t row, double *products);

#endif
