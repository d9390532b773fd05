/* One product of `lowgemm check`: its data, how it is run, and what counts as right.
 *
 * A row's result may not depend on the batch, so X repeats a few distinct rows. The slow reference
 * computes only those, and judges a batch of any size. */
#ifndef LOWGEMM_CLI_TRIAL_H
#define LOWGEMM_CLI_TRIAL_H

#include "samples/exact.h"
#include "samples/sources.h"

enum { MOST_DISTINCT_ROWS = 7 };

/* Start with all zeros. It can be drawn again and again, and keeps its memory until freed. */
typedef struct {
    const Dense *dense;
    bool extreme;
    lowgemm_input x;  /* the distinct rows */
    lowgemm_output y; /* all but the destination */
    float row_scales[MOST_DISTINCT_ROWS];
    int32_t row_zero_points[MOST_DISTINCT_ROWS];
    char failure[320]; /* set by a function that returns false */
    struct {
        Guarded distinct, bias, x, row_scales, row_zero_points, scratch, y;
    } memory;
} Trial;

/* Draws the types, activations, bias and clamp. */
void trial_draw(Trial *trial, const Dense *dense, lowgemm_compute compute, size_t distinct_rows,
                bool extreme, Random *random);

/* Multiplies `rows` rows, with strides, guard pages and parts that `layout` draws. The result is
 * valid until the next run. */
bool trial_run(Trial *trial, const lowgemm_weights *weights, size_t rows, Random layout,
               lowgemm_output *result);

/* The distinct rows of a result as dense floats, with one NaN for all. The caller frees them. */
float *trial_values(const Trial *trial, const lowgemm_output *result);

bool trial_is_near_exact(Trial *trial, const float *values);
bool trial_has_bits(Trial *trial, const lowgemm_output *result, size_t rows, const float *expected);

void trial_free(Trial *trial);

#endif
