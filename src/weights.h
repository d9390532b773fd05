/* Packed weights, and the one way to make them. */
#ifndef LOWGEMM_WEIGHTS_H
#define LOWGEMM_WEIGHTS_H

#include "tiers.h"

/* One allocation: this header, then the strips, the column sums and the order. */
struct lowgemm_weights {
    Layout layout;
    const Tier *tier;
    uint8_t *packed;
    float *column_sums; /* of the weights, for int8_row's zero point; padded to whole strips */
    uint32_t *order;    /* the input index of each packed k, or NULL */
    uint64_t input_key;
    size_t bytes;
};

/* A validated matrix in some format. */
typedef struct {
    Encoding encoding;
    size_t n, k;
    const uint32_t *order;
    /* Fills in the codes for packed k in [first, first + count), and their blocks' numbers. */
    void (*decode)(const void *context, size_t column, size_t first, size_t count, Span *span);
    const void *context;
} Source;

lowgemm_status lowgemm_pack(const Source *source, lowgemm_weights **weights);

#endif
