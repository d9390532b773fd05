/* The two ends of a row's way: its query is scaled, and its splits are merged into an output. No
 * multiply-add here is fused, so these bits are the same on every tier. */
#ifndef LOWGEMM_ATTENTION_ROWS_H
#define LOWGEMM_ATTENTION_ROWS_H

#include "attention/problem.h"

typedef struct {
    size_t batch, head, query;
} Row;

/* The softmax of one row over some keys. In memory, dv sums follow it. */
typedef struct {
    float max, divisor;
    float sums[];
} Partial;

static inline size_t partial_bytes(const Problem *p) {
    return sizeof(Partial) + p->dv * sizeof(float);
}

/* Pads it with zeros to a multiple of HEAD_STEP. */
void lowgemm_scale_query(const Problem *p, Row row, float *scaled);

/* Makes it that of no keys. */
void lowgemm_clear_partial(const Problem *p, Partial *partial);

void lowgemm_merge_partial(const Problem *p, Partial *total, float max, float divisor,
                           const float *sums);

/* Adds the sink, and divides. That uses up `total`. */
void lowgemm_write_row(const Problem *p, Row row, Partial *total);

#endif
