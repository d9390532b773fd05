/* One product, validated: its two halves and how their work is cut up. */
#ifndef LOWGEMM_PRODUCT_H
#define LOWGEMM_PRODUCT_H

#include "weights/weights.h"

typedef struct {
    const lowgemm_weights *weights;
    const Kernel *kernel;
    lowgemm_compute asked, compute; /* the second tells the form of the prepared rows */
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
 * around them, they fit in 56 KiB. */
enum { TASK_TOTALS = 8 * ROW_STEP * 64 };

/* Without a kernel if the weights lack the mode. */
static inline Product whole_product(const lowgemm_weights *weights, lowgemm_compute compute,
                                    size_t rows) {
    return (Product){.weights = weights,
                     .kernel = lowgemm_kernel_for(weights, compute, rows),
                     .asked = compute,
                     .compute = is_float(weights) ? LOWGEMM_COMPUTE_FP32 : compute,
                     .rows = rows,
                     .columns = weights->layout.n};
}

/* The same, with checks. */
lowgemm_status lowgemm_make_product(const lowgemm_weights *weights, lowgemm_compute compute,
                                    size_t rows, Product *product);

/* The most prepared rows in one task. */
size_t lowgemm_task_rows(const Product *product);

/* The same product on fewer rows, for which another kernel may be better. */
Product lowgemm_fewer_rows(const Product *product, size_t rows);

/* In multiply-adds: of both stages, and of the second. */
uint64_t lowgemm_work(const Product *product);
uint64_t lowgemm_multiply_work(const Product *product);

/* Part counts for this many threads. */
size_t lowgemm_prepare_parts(const Product *product, size_t threads);
size_t lowgemm_multiply_parts(const Product *product, size_t threads);

/* In the default float state. */
void lowgemm_multiply_part(const Product *product, const uint8_t *prepared, const Target *target,
                           size_t part, size_t parts);

#endif
