/* The library's long calls, with pauses for Python's signal handlers, so that Ctrl-C ends them.
 *
 * Each is called with the GIL and releases it meanwhile. It returns false, with the exception set,
 * if a handler raised one. Otherwise `status` is that of the call it stands for. */
#ifndef LOWGEMM_PYTHON_SIGNALS_H
#define LOWGEMM_PYTHON_SIGNALS_H

#include "attention/attend.h"
#include "experts/route.h"
#include "matmul.h"

#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_state = PyEval_SaveThread();                                          \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_state);                                                         \
    } while (0)

bool matmul_with_signals(const lowgemm_weights *weights, const lowgemm_input *x,
                         const lowgemm_output *y, Control control, lowgemm_status *status);
bool route_with_signals(const lowgemm_experts *experts, const lowgemm_input *x,
                        const lowgemm_output *y, Control control, lowgemm_status *status);
bool attend_with_signals(const lowgemm_attention *attention, Control control,
                         lowgemm_status *status);
bool quantize_with_signals(const lowgemm_matrix *matrix, size_t threads, lowgemm_weights **weights,
                           lowgemm_status *status);
bool dequantize_with_signals(const lowgemm_weights *weights, float *values, size_t values_bytes,
                             lowgemm_status *status);

#endif
