/* Weights, back in the bytes of their source format. */
#include "extension.h"

/* A bytearray, or NULL, also once an earlier one has failed. */
static PyObject *new_buffer(size_t bytes) {
    return PyErr_Occurred() ? NULL : PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes);
}

static uint8_t *start_of(PyObject *buffer) {
    return (uint8_t *)PyByteArray_AsString(buffer);
}

PyObject *export_nbits_method(PyObject *Py_UNUSED(module), PyObject *args) {
    const lowgemm_weights *weights = NULL;
    int standard = 0;
    if (!PyArg_ParseTuple(args, "O&p", as_weights, &weights, &standard)) return NULL;
    lowgemm_nbits layout = {.struct_size = sizeof layout};
    const lowgemm_status status =
        (standard ? lowgemm_nbits_layout : lowgemm_export_layout)(weights, &layout);
    if (status != LOWGEMM_OK) return raise_for(status);
    PyObject *codes = new_buffer(layout.codes_bytes), *scales = new_buffer(layout.scales_bytes);
    PyObject *zeros = new_buffer(layout.zero_points_bytes), *g_idx = new_buffer(layout.g_idx_bytes);
    if (g_idx) {
        uint8_t *to[] = {start_of(codes), start_of(scales), start_of(zeros), start_of(g_idx)};
        WITHOUT_GIL(lowgemm_export(weights, to[0], layout.codes_bytes, to[1], layout.scales_bytes,
                                   to[2], layout.zero_points_bytes, to[3], layout.g_idx_bytes));
    }
    /* If one is NULL, this releases the others and fails. */
    return Py_BuildValue("NNiNiN", codes, scales, (int)layout.scale_type, zeros,
                         (int)layout.zero_point_type, g_idx);
}

PyObject *export_ggml_method(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const lowgemm_weights *weights = NULL;
    if (!as_weights(capsule, &weights)) return NULL;
    const size_t n = info_of(weights).n, bytes = n * info_of(weights).ggml_row_bytes;
    PyObject *blocks = new_buffer(bytes);
    if (!blocks) return NULL;
    uint8_t *start = start_of(blocks);
    lowgemm_status status;
    WITHOUT_GIL(status = lowgemm_to_ggml(weights, 0, n, start, bytes));
    if (status == LOWGEMM_OK) return blocks;
    Py_DECREF(blocks);
    return raise_for(status);
}
