/* The product for PyTorch, on its own team of threads. Tensors lack the buffer protocol, and to
 * wrap them would take longer than a small product, so they come as addresses that the caller
 * checked. */
#include "extension.h"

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
    const lowgemm_product product = {weights, &y};
    Watch watch;
    return none_or_raise(
        WATCHED(watch, given[THREADS], true, lowgemm_matmul_on(&product, 1, &x, &watch.executor)));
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
    const size_t n = info_of(weights).n;
    float *widened = PyMem_Malloc(n * sizeof *widened);
    if (!widened) return PyErr_NoMemory();
    const lowgemm_status status = lowgemm_to_floats(bias_type, bias, n, widened);
    PyObject *result = status == LOWGEMM_OK ? multiply(weights, given, widened) : raise_for(status);
    PyMem_Free(widened);
    return result;
}
