/* A recurrence once it is checked, and its tasks. Each is some columns of one head's state, through
 * all of one sequence's tokens. Columns never meet, so no cut changes a bit. */
#ifndef LOWGEMM_RECURRENT_RULE_H
#define LOWGEMM_RECURRENT_RULE_H

#include "kernels/contract.h"
#include "recurrent/states.h"

typedef struct {
    Call call;
    lowgemm_recurrence given; /* with its strides and its scale resolved */
    lowgemm_tensor out;
    States states;
    size_t heads, key_heads, d, dv;
    const Recurrence *kernel;
} Rule;

typedef struct {
    size_t sequence, head, first_column, columns;
} Band;

/* For a task of so many columns, which are a multiple of WIDEST_STRIP. */
size_t lowgemm_band_floats(const Rule *rule, size_t columns);

void lowgemm_run_band(const Rule *rule, Band band, float *workspace);

#endif
