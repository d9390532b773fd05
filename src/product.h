/* One product, validated: the two stages and how their work is cut up. */
#ifndef LOWGEMM_PRODUCT_H
#define LOWGEMM_PRODUCT_H

#include "weights.h"

typedef struct {
    const lowgemm_weights *weights;
    const Kernel *kernel;
    lowgemm_compute compute;
    size_t rows;
    size_t first_column, columns; /* of the weights: all of them, or an expert's */
} Product;

#define MAX_ROWS ((size_t)INT32_MAX)

/* Where a product's outputs go. */
typedef struct {
    const lowgemm_output *y;
    size_t first_row, first_column; /* in y, of the product's first output */
    const float *scale, *mix;       /* as in an Epilogue */
} Target;

/* A task's totals stay on the stack until the epilogue has taken them. With a slab and the frames
 * around them, they fit in 64 KiB. */
enum { TASK_TOTALS = 9 * ROW_STEP * 64 };

/* ---- arguments.c ---- */

lowgemm_status lowgemm_make_product(const lowgemm_weights *weights, lowgemm_compute compute,
                                    size_t rows, Product *product);

/* These copy the caller's struct and resolve its stride. */
lowgemm_status lowgemm_check_input(const Product *product, const lowgemm_input *given,
                                   lowgemm_input *x);
lowgemm_status lowgemm_check_output(const Product *product, const lowgemm_output *given,
                                    lowgemm_output *y);

/* `count` runs of `bytes` each. */
typedef struct {
    const void *start;
    size_t count, bytes, stride;
} Region;

static inline Region one_run(const void *start, size_t bytes) {
    return (Region){start, start && bytes, bytes, bytes};
}

lowgemm_status lowgemm_check_apart(const Product *product, const lowgemm_output *y,
                                   const char *name, Region other);

/* For rows of x that are `k` long. */
lowgemm_status lowgemm_check_input_apart(const Product *product, const lowgemm_output *y,
                                         const lowgemm_input *x, size_t k);

/* ---- product.c ---- */

/* The most prepared rows in one task. */
size_t lowgemm_task_rows(const Product *product);

/* The same product on fewer rows, for which another kernel may be better. */
Product lowgemm_fewer_rows(const Product *product, size_t rows);

/* In multiply-adds: of both stages, and of the second. */
uint64_t lowgemm_work(const Product *product);
uint64_t lowgemm_multiply_work(const Product *product);

/* Part counts for this many threads. */
size_t lowgemm_parts_for(uint64_t work, size_t most, size_t threads);
size_t lowgemm_prepare_parts(const Product *product, size_t threads);
size_t lowgemm_multiply_parts(const Product *product, size_t threads);

void lowgemm_multiply_part(const Product *product, const uint8_t *prepared, const Target *target,
                           size_t part, size_t parts);

#endif
