/* Made-up products, and loops over the weight classes and the modes. */
#ifndef LOWGEMM_TESTS_CASES_H
#define LOWGEMM_TESTS_CASES_H

#include "harness.h"

typedef struct {
    const Source *source; /* NULL for weights that were not made up by case_of() */
    const lowgemm_weights *weights;
    size_t n, k;
    lowgemm_compute compute;
} Case;

const Format *format_named(const char *name);
lowgemm_info info_of(const lowgemm_weights *weights);

/* Made-up weights, with `k` rounded up to suit the format. The source lasts until the next call. */
Case case_of(const Format *format, size_t n, size_t k, Fill fill);
Case case_with(lowgemm_weights *weights);

/* Calls `check` in each mode that serves the weights, and releases what each call took. */
void in_each_mode(Case c, void (*check)(const Case *));

/* The formats by index, then NULL: one for each class, and for each way to reach that class. */
const Format *typical_format(size_t index);
void for_each_case(size_t n, size_t k, Fill fill, void (*check)(const Case *));

lowgemm_input input_of(const Case *c, size_t rows, const float *data);
lowgemm_input random_input(const Case *c, size_t rows);
lowgemm_output new_output(const Case *c, size_t rows);
lowgemm_stages plan_of(const Case *c, const lowgemm_input *x, size_t threads);
float *product(const Case *c, const lowgemm_input *x, size_t threads);

/* Runs all parts of both stages in order, on new scratch. */
void run_stages(const Case *c, const lowgemm_input *x, const lowgemm_output *y, size_t parts);

#endif
