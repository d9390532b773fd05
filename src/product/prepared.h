/* A product's first half: its rows of X in the form that its kernel reads. They are written in the
 * default float state. */
#ifndef LOWGEMM_PREPARED_H
#define LOWGEMM_PREPARED_H

#include "product/product.h"

static inline size_t prepared_rows(const Product *product) {
    return product->rows * terms_of(product->compute);
}

static inline size_t span_stride(const Product *product) {
    return prepared_rows(product) * prepared_span_bytes(product->compute);
}

/* The prepared rows' size, and each one's share of it. They must start at a multiple of LINE. */
uint64_t lowgemm_prepared_bytes(const Product *product);
uint64_t lowgemm_prepared_row_bytes(const Product *product);

/* NULL unless the mode is int8_row. */
RowRange *lowgemm_range_of(const Product *product, const uint8_t *prepared, size_t row);

/* The product's rows are those of x from `first_row` on. */
void lowgemm_prepare_part(const Product *product, const lowgemm_input *x, size_t first_row,
                          uint8_t *prepared, size_t part, size_t parts);

/* ---- One row at a time ---- */

typedef struct {
    Product product;
    uint8_t *prepared;
    size_t row;
} PreparedRow;

/* A row that is not yet `arranged` for its kernel can serve other products with its input_key. */
void lowgemm_prepare_row(const PreparedRow *to, const lowgemm_input *x, size_t x_row,
                         bool arranged);

/* Copies such a row, unless the two pointers are equal, and arranges the copy. */
void lowgemm_arrange_row(const PreparedRow *to, const PreparedRow *from);

#endif
