/* The product for PyTorch, on its own team of threads. Tensors lack the buffer protocol, and to
 * wrap them would take longer than a small product, so they come as addresses that the caller
 * checked. */
#define PY_SSIZE_T_CLEAN
#include "linear.h"

#include "converters.h"
#include "results.h"
#include "signals.h"
#include "weights.h"

enum { X, Y, ROWS, TYPE, BIAS, BIAS_TYPE, COMPUTE, THREADS, NUMBERS };

static void *pointer(size_t address) {
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static PyObject *multiply(const lowgemm_weights *weights, const size_t *given, const float *bias) {
    const lowgemm_input x = {.struct_size = sizeof x,
                             .rows = given[ROWS],
                             .data = pointer(given[X]),
                             .type = (lowgemm_type)given[TYPE],
                             .compute = (lowgemm_compute)given[COMPUTE]};
    const lowgemm_output y = {
        .struct_size = sizeof y, .data = pointer(given[Y]), .bias = bias, .type = x.type};
    const Control control = {.threads = given[THREADS], .hosts_team = true};
    lowgemm_status status;
    return matmul_with_signals(weights, &x, &y, control, &status) ? none_or_raise(status) : NULL;
}

PyObject *linear_method(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 1 + NUMBERS)
        return PyErr_Format(PyExc_TypeError, "linear: expected %d arguments", 1 + NUMBERS);
    const lowgemm_weights *weights = NULL;
    size_t given[NUMBERS];
    if (!as_weights(args[0], &weights)) return NULL;
    for (size_t i = 0; i < NUMBERS; i++)
        if (!as_size(args[1 + i], &given[i])) return NULL;

    const void *bias = pointer(given[BIAS]);
    const lowgemm_type bias_type = (lowgemm_type)given[BIAS_TYPE];
    if (!bias || bias_type == LOWGEMM_F32) return multiply(weights, given, bias);
    float *widened = PyMem_Malloc(weights->layout.n * sizeof *widened);
    if (!widened) return PyErr_NoMemory();
    for (size_t i = 0; i < weights->layout.n; i++) widened[i] = load_number(bias, i, bias_type);
    PyObject *result = multiply(weights, given, widened);
    PyMem_Free(widened);
    return result;
}
