#include "samples/exact.h"

#include <math.h>
#include <stdlib.h>

#include "base/data.h"
#include "base/system.h"

Dense dense_from(const lowgemm_weights *weights) {
    lowgemm_info info = {.struct_size = sizeof info};
    require(lowgemm_describe(weights, &info));
    size_t count = info.n * info.k;
    Dense dense = {.n = info.n, .k = info.k, .values = allocate(count, sizeof(float))};
    require(lowgemm_dequantize(weights, dense.values, count * sizeof(float)));
    for (size_t i = 0; i < count; i++)
        if (fabsf(dense.values[i]) > dense.largest) dense.largest = fabsf(dense.values[i]);
    return dense;
}

double exact_row(const Dense *dense, const lowgemm_input *x, size_t row, double *products) {
    double *values = allocate(dense->k, sizeof *values);
    size_t first = row * (x->stride ? x->stride : dense->k);
    double largest = 0;
    for (size_t k = 0; k < dense->k; k++) {
        double value = load_element(x->type, x->data, first + k);
        if (x->type == LOWGEMM_I8) value = (value - x->row_zero_points[row]) * x->row_scales[row];
        if (isnan(value) || fabs(value) > largest) largest = fabs(value);
        values[k] = value;
    }
    for (size_t n = 0; n < dense->n; n++) {
        const float *channel = dense->values + n * dense->k;
        double sum = 0;
        for (size_t k = 0; k < dense->k; k++) sum += values[k] * channel[k];
        products[n] = sum;
    }
    free(values);
    return largest;
}
