/* lowgemm._core: the C API over plain buffers, on Python's stable ABI.
 * Shapes, types and defaults are the Python modules' job. _core.pyi names the arguments. */
#include "extension.h"

/* ---- Packing ---- */

static void free_weights(PyObject *capsule) {
    lowgemm_free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *pack(lowgemm_source source, size_t threads) {
    lowgemm_weights *weights = NULL;
    Watch watch;
    source.struct_size = sizeof source;
    const lowgemm_status status =
        WATCHED(watch, threads, true, lowgemm_pack_on(&source, &watch.executor, &weights));
    if (status != LOWGEMM_OK) return raise_for(status);
    PyObject *capsule = PyCapsule_New(weights, CAPSULE_NAME, free_weights);
    if (!capsule) lowgemm_free(weights);
    return capsule;
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *args) {
    lowgemm_matrix source = {.struct_size = sizeof source};
    Py_buffer data, importance = {0};
    int symmetric = 0;
    size_t threads = 1;
    if (!PyArg_ParseTuple(args, "y*O&O&O&O&O&p|O&z*", &data, as_type, &source.type, as_size,
                          &source.n, as_size, &source.k, as_size, &source.bits, as_size,
                          &source.block_size, &symmetric, as_size, &threads, &importance))
        return NULL;
    source.data = data.buf;
    source.data_bytes = (size_t)data.len;
    source.asymmetric = !symmetric;
    source.importance = importance.buf;
    PyObject *result = NULL;
    if (importance.obj && (size_t)importance.len / sizeof(float) != source.k)
        PyErr_SetString(PyExc_ValueError, "importance: expected a float for each input");
    else
        result = pack((lowgemm_source){.matrix = &source}, threads);
    PyBuffer_Release(&importance);
    PyBuffer_Release(&data);
    return result;
}

static PyObject *from_nbits(PyObject *Py_UNUSED(module), PyObject *args) {
    lowgemm_nbits source = {.struct_size = sizeof source};
    Py_buffer codes, scales, zero_points, g_idx;
    if (!PyArg_ParseTuple(args, "y*y*O&z*O&z*O&O&O&O&", &codes, &scales, as_type,
                          &source.scale_type, &zero_points, as_type, &source.zero_point_type,
                          &g_idx, as_size, &source.n, as_size, &source.k, as_size, &source.bits,
                          as_size, &source.block_size))
        return NULL;
    source.codes = codes.buf;
    source.codes_bytes = (size_t)codes.len;
    source.scales = scales.buf;
    source.scales_bytes = (size_t)scales.len;
    source.zero_points = zero_points.buf;
    source.zero_points_bytes = (size_t)zero_points.len;
    source.g_idx = g_idx.buf;
    source.g_idx_bytes = (size_t)g_idx.len;
    PyObject *result = pack((lowgemm_source){.nbits = &source}, 1);
    PyBuffer_Release(&codes);
    PyBuffer_Release(&scales);
    PyBuffer_Release(&zero_points);
    PyBuffer_Release(&g_idx);
    return result;
}

static PyObject *from_xnnpack(PyObject *Py_UNUSED(module), PyObject *args) {
    lowgemm_xnnpack source = {.struct_size = sizeof source};
    Py_buffer codes, scales;
    if (!PyArg_ParseTuple(args, "y*y*O&O&O&O&O&O&", &codes, &scales, as_type, &source.scale_type,
                          as_size, &source.n, as_size, &source.k, as_size, &source.bits, as_size,
                          &source.block_size, as_size, &source.zero_point))
        return NULL;
    source.codes = codes.buf;
    source.codes_bytes = (size_t)codes.len;
    source.scales = scales.buf;
    source.scales_bytes = (size_t)scales.len;
    PyObject *result = pack((lowgemm_source){.xnnpack = &source}, 1);
    PyBuffer_Release(&codes);
    PyBuffer_Release(&scales);
    return result;
}

static PyObject *from_ggml(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    const char *type = NULL;
    size_t n = 0, k = 0;
    if (!PyArg_ParseTuple(args, "y*sO&O&", &data, &type, as_size, &n, as_size, &k)) return NULL;
    const lowgemm_ggml source = {sizeof source, n, k, type, data.buf, (size_t)data.len};
    PyObject *result = pack((lowgemm_source){.ggml = &source}, 1);
    PyBuffer_Release(&data);
    return result;
}

/* ---- Reading weights back ---- */

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const lowgemm_weights *weights = NULL;
    if (!as_weights(capsule, &weights)) return NULL;
    const lowgemm_info info = info_of(weights);
    return Py_BuildValue("nnnnnz", (Py_ssize_t)info.n, (Py_ssize_t)info.k, (Py_ssize_t)info.bits,
                         (Py_ssize_t)info.block_size, (Py_ssize_t)info.bytes, info.ggml_type);
}

/* Signals' handlers run between its steps. */
static PyObject *dequantize(PyObject *Py_UNUSED(module), PyObject *args) {
    enum { WEIGHTS_PER_STEP = 1 << 23 };
    const lowgemm_weights *weights = NULL;
    Py_buffer values;
    if (!PyArg_ParseTuple(args, "O&w*", as_weights, &weights, &values)) return NULL;
    const size_t n = info_of(weights).n, k = info_of(weights).k, step = WEIGHTS_PER_STEP / k + 1;
    lowgemm_status status = LOWGEMM_OK;
    if ((uint64_t)values.len != (uint64_t)n * k * sizeof(float)) /* for its message */
        status = lowgemm_dequantize(weights, values.buf, (size_t)values.len);
    for (size_t first = 0; first < n && status == LOWGEMM_OK; first += step) {
        const size_t rows = step < n - first ? step : n - first;
        WITHOUT_GIL(status = lowgemm_dequantize_rows(weights, first, rows,
                                                     (float *)values.buf + first * k,
                                                     rows * k * sizeof(float)));
        if (PyErr_CheckSignals() != 0) status = LOWGEMM_STOPPED;
    }
    PyBuffer_Release(&values);
    return none_or_raise(status);
}

/* The rows that int64 indexes name. */
static PyObject *dequantize_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    const lowgemm_weights *weights = NULL;
    Py_buffer indexes, values;
    if (!PyArg_ParseTuple(args, "O&y*w*", as_weights, &weights, &indexes, &values)) return NULL;
    const size_t rows = (size_t)indexes.len / sizeof(int64_t);
    const size_t row_bytes = rows ? (size_t)values.len / rows : 0;
    lowgemm_status status = LOWGEMM_OK;
    for (size_t row = 0; row < rows && status == LOWGEMM_OK; row++)
        status = lowgemm_dequantize_rows(weights, (size_t)((const int64_t *)indexes.buf)[row], 1,
                                         (float *)values.buf + row * row_bytes / sizeof(float),
                                         row_bytes);
    PyBuffer_Release(&indexes);
    PyBuffer_Release(&values);
    return none_or_raise(status);
}

/* ---- Multiplying ---- */

/* The C API takes no lengths for these three, so they are checked here. */
static bool lengths_fit(const lowgemm_weights *weights, const lowgemm_input *x,
                        const Py_buffer *input, const Py_buffer *output, const Py_buffer *bias) {
    const lowgemm_info info = info_of(weights);
    if (x->rows > (size_t)input->len) return false;
    size_t column_bytes = x->rows * (x->type == LOWGEMM_F32 ? sizeof(float) : sizeof(uint16_t));
    return (size_t)input->len / info.k == column_bytes &&
           (size_t)output->len / info.n == column_bytes &&
           (!bias->buf || (size_t)bias->len == info.n * sizeof(float));
}

static PyObject *matmul(PyObject *Py_UNUSED(module), PyObject *args) {
    const lowgemm_weights *weights = NULL;
    lowgemm_input x = {.struct_size = sizeof x};
    lowgemm_output y = {.struct_size = sizeof y};
    Py_buffer input, output, bias;
    int compute = 0, clamp = 0;
    size_t threads = 0;
    if (!PyArg_ParseTuple(args, "O&y*w*O&O&z*iO&|pff", as_weights, &weights, &input, &output,
                          as_size, &x.rows, as_type, &x.type, &bias, &compute, as_size, &threads,
                          &clamp, &y.min, &y.max))
        return NULL;
    x.data = input.buf;
    x.compute = (lowgemm_compute)compute;
    y.data = output.buf;
    y.type = x.type;
    y.bias = bias.buf;
    y.clamp = clamp;

    PyObject *result = NULL;
    if (lengths_fit(weights, &x, &input, &output, &bias)) {
        const lowgemm_product product = {weights, &y};
        Watch watch;
        result = none_or_raise(
            WATCHED(watch, threads, false, lowgemm_matmul_on(&product, 1, &x, &watch.executor)));
    } else {
        PyErr_SetString(PyExc_ValueError, "x, out or bias: the length does not fit the weights");
    }
    PyBuffer_Release(&input);
    PyBuffer_Release(&output);
    PyBuffer_Release(&bias);
    return result;
}

/* ---- The module ---- */

static PyObject *isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    const char *name = NULL;
    lowgemm_status status = lowgemm_isa(&name);
    return status == LOWGEMM_OK ? PyUnicode_FromString(name) : raise_for(status);
}

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyUnicode_FromString(lowgemm_version());
}

static PyMethodDef methods[] = {
    {"quantize", quantize, METH_VARARGS, NULL},
    {"from_nbits", from_nbits, METH_VARARGS, NULL},
    {"from_xnnpack", from_xnnpack, METH_VARARGS, NULL},
    {"from_ggml", from_ggml, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"dequantize", dequantize, METH_VARARGS, NULL},
    {"dequantize_rows", dequantize_rows, METH_VARARGS, NULL},
    {"export_nbits", export_nbits_method, METH_VARARGS, NULL},
    {"export_ggml", export_ggml_method, METH_O, NULL},
    {"matmul", matmul, METH_VARARGS, NULL},
    {"batch_matmul", batch_matmul_method, METH_VARARGS, NULL},
    {"linear", (PyCFunction)(void (*)(void))linear_method, METH_FASTCALL, NULL},
    {"route", route_method, METH_VARARGS, NULL},
    {"attention", attention_method, METH_VARARGS, NULL},
    {"recur", recur_method, METH_VARARGS, NULL},
    {"convolve", convolve_method, METH_VARARGS, NULL},
    {"set_main_thread", set_main_thread_method, METH_O, NULL},
    {"isa", isa, METH_NOARGS, NULL},
    {"version", version, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "lowgemm._core", .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
