/* The product as the Python extension needs it, beyond the public header. Only the static library
 * has this symbol, and it may change in any release. */
#ifndef LOWGEMM_MATMUL_H
#define LOWGEMM_MATMUL_H

#include "team.h"

/* lowgemm_matmul, with the same bits. A stopped product returns LOWGEMM_OK and leaves some of Y
 * unwritten. */
lowgemm_status lowgemm_controlled_matmul(const lowgemm_weights *weights, const lowgemm_input *x,
                                         const lowgemm_output *y, Control control);

#endif
