#include "extension.h"

enum { X, W, OUT, TENSORS };

static bool describe_all(const Py_buffer *views, const int *types, const Py_buffer *bias,
                         lowgemm_batch *b) {
    lowgemm_tensor out;
    if (!describe_tensor(&views[X], types[X], &b->x) ||
        !describe_tensor(&views[W], types[W], &b->w) ||
        !describe_tensor(&views[OUT], types[OUT], &out))
        return false;
    b->out = views[OUT].buf;
    b->out_type = out.type;
    memcpy(b->out_byte_strides, out.byte_strides, sizeof out.byte_strides);
    b->bias = bias->buf;
    return !memcmp(out.shape, b->x.shape, 3 * sizeof *out.shape) && out.shape[3] == b->w.shape[2] &&
           (!b->bias || (size_t)bias->len == out.shape[3] * sizeof(float));
}

PyObject *batch_matmul_method(PyObject *Py_UNUSED(module), PyObject *args) {
    lowgemm_batch b = {.struct_size = sizeof b};
    PyObject *objects[TENSORS], *result = NULL;
    Py_buffer views[TENSORS] = {0}, bias;
    int types[TENSORS] = {0}, compute = 0, got = 0;
    size_t threads = 0;
    if (!PyArg_ParseTuple(args, "OOOiiiz*iO&", &objects[X], &objects[W], &objects[OUT], &types[X],
                          &types[W], &types[OUT], &bias, &compute, as_size, &threads))
        return NULL;
    b.compute = (lowgemm_compute)compute;
    while (got < TENSORS && !PyObject_GetBuffer(objects[got], &views[got],
                                                got == OUT ? PyBUF_STRIDED : PyBUF_STRIDED_RO))
        got++;
    Watch watch;
    if (got == TENSORS && describe_all(views, types, &bias, &b))
        result = none_or_raise(
            WATCHED(watch, threads, false, lowgemm_batch_matmul_on(&b, &watch.executor)));
    else if (got == TENSORS)
        PyErr_SetString(PyExc_ValueError, "batch_matmul: the buffers do not fit one another");
    while (got--) PyBuffer_Release(&views[got]);
    PyBuffer_Release(&bias);
    return result;
}
