/* Checks the inputs and outputs of products, before anything is written. */
#ifndef LOWGEMM_PRODUCT_CHECKS_H
#define LOWGEMM_PRODUCT_CHECKS_H

#include "base/numbers.h"

/* These take O(1), and resolve the stride. The second copies the caller's struct. */
lowgemm_status lowgemm_check_input(lowgemm_input *x, size_t k);
lowgemm_status lowgemm_check_output(const lowgemm_output *given, size_t rows, size_t columns,
                                    lowgemm_output *y);

/* Only the stages take them, since nothing can check them against each other. */
lowgemm_status lowgemm_refuse_row_lists(const lowgemm_input *x, const lowgemm_output *y);

/* ---- A share of the rows ---- */

lowgemm_status lowgemm_check_input_rows(const lowgemm_input *x, size_t part, size_t parts);

typedef struct {
    const lowgemm_output *y;
    size_t columns, first, end;
} OutputRows;

static inline OutputRows share_of(const lowgemm_output *y, size_t rows, size_t columns, size_t part,
                                  size_t parts) {
    return (OutputRows){y, columns, part_start(rows, part, parts),
                        part_start(rows, part + 1, parts)};
}

/* `count` runs of `bytes` each. */
typedef struct {
    const void *start;
    size_t count, bytes, stride;
} Region;

static inline Region one_run(const void *start, size_t bytes) {
    return (Region){start, start && bytes, bytes, bytes};
}

/* Empty for a list of rows. */
static inline Region rows_at(const void *data, size_t rows, size_t columns, size_t stride,
                             lowgemm_type type) {
    return (Region){data, data ? rows : 0, columns * size_of_type(type),
                    stride * size_of_type(type)};
}

lowgemm_status lowgemm_check_output_rows(const OutputRows *rows);

/* These follow that. */
lowgemm_status lowgemm_check_apart(const OutputRows *rows, const char *name, Region other);
lowgemm_status lowgemm_check_weights_apart(const OutputRows *rows, const lowgemm_weights *weights);
lowgemm_status lowgemm_check_input_apart(const OutputRows *rows, const lowgemm_input *x, size_t k);

#endif
