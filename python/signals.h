/* Lets Python's signal handlers run during a long product, so that Ctrl-C ends it. */
#ifndef LOWGEMM_PYTHON_SIGNALS_H
#define LOWGEMM_PYTHON_SIGNALS_H

#include "lowgemm.h"

/* lowgemm_matmul, called with the GIL, which it releases meanwhile. False, with the exception set,
 * if a handler raised one. */
bool matmul_with_signals(const lowgemm_weights *weights, const lowgemm_input *x,
                         const lowgemm_output *y, size_t threads, lowgemm_status *status);

#endif
