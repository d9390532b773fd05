#include "extension.h"

enum { Q, K, V, OUT, MASK, SINKS, BUFFERS };

/* The C API takes no lengths, so every size comes from the buffer itself. */
bool describe_tensor(const Py_buffer *view, int type, lowgemm_tensor *tensor) {
    static const size_t UNIT_BYTES[] = {
        [LOWGEMM_F32] = 4,     [LOWGEMM_F16] = 2,    [LOWGEMM_BF16] = 2,  [LOWGEMM_Q8_0] = 34,
        [LOWGEMM_Q4_0] = 18,   [LOWGEMM_Q4_1] = 20,  [LOWGEMM_Q5_0] = 22, [LOWGEMM_Q5_1] = 24,
        [LOWGEMM_IQ4_NL] = 18, [LOWGEMM_F8_E4M3] = 1};
    if ((size_t)type >= sizeof UNIT_BYTES / sizeof *UNIT_BYTES || !UNIT_BYTES[type]) return false;
    const size_t unit_bytes = UNIT_BYTES[type], unit = unit_bytes > sizeof(float) ? 32 : 1;
    if (view->ndim != 4) return false;
    const size_t row_bytes = (size_t)(view->shape[3] * view->itemsize);
    if (row_bytes % unit_bytes ||
        (view->len && view->shape[3] > 1 && view->strides[3] != view->itemsize))
        return false;
    *tensor = (lowgemm_tensor){.data = view->buf, .type = (lowgemm_type)type};
    tensor->shape[3] = row_bytes / unit_bytes * unit;
    for (int axis = 0; axis < 3; axis++) {
        tensor->shape[axis] = (size_t)view->shape[axis];
        if (!view->len || view->shape[axis] == 1) continue;
        if (view->strides[axis] <= 0) return false;
        tensor->byte_strides[axis] = (size_t)view->strides[axis];
    }
    return true;
}

static bool describe_all(const Py_buffer *views, const int *types, lowgemm_attention *a) {
    lowgemm_tensor out;
    if (!describe_tensor(&views[Q], types[Q], &a->q) ||
        !describe_tensor(&views[K], types[K], &a->k) ||
        !describe_tensor(&views[V], types[V], &a->v) ||
        !describe_tensor(&views[OUT], types[OUT], &out) ||
        (views[MASK].obj && !describe_tensor(&views[MASK], types[MASK], &a->mask)))
        return false;
    a->out = views[OUT].buf;
    a->out_type = out.type;
    memcpy(a->out_byte_strides, out.byte_strides, sizeof out.byte_strides);
    a->sinks = views[SINKS].buf;
    return !memcmp(out.shape, a->q.shape, 3 * sizeof *out.shape) && out.shape[3] == a->v.shape[3] &&
           (!a->sinks || (size_t)views[SINKS].len == a->q.shape[1] * sizeof(float));
}

static bool get_buffers(PyObject *const *objects, Py_buffer *views) {
    for (int i = 0; i < BUFFERS; i++) {
        const int flags = i == SINKS ? PyBUF_SIMPLE : i == OUT ? PyBUF_STRIDED : PyBUF_STRIDED_RO;
        if (i >= MASK && Py_IsNone(objects[i])) continue;
        if (PyObject_GetBuffer(objects[i], &views[i], flags) != 0) return false;
    }
    return true;
}

PyObject *attention_method(PyObject *Py_UNUSED(module), PyObject *args) {
    lowgemm_attention a = {.struct_size = sizeof a};
    PyObject *objects[BUFFERS];
    int types[BUFFERS] = {0}, causal = 0, compute = 0, hosts_team = 0;
    Py_ssize_t threads = 0;
    if (!PyArg_ParseTuple(args, "OiOiOiOOiOpffin|p", &objects[Q], &types[Q], &objects[K], &types[K],
                          &objects[V], &types[V], &objects[OUT], &objects[MASK], &types[MASK],
                          &objects[SINKS], &causal, &a.scale, &a.softcap, &compute, &threads,
                          &hosts_team))
        return NULL;
    types[OUT] = types[Q];
    a.causal = causal;
    a.compute = (lowgemm_compute)compute;

    Py_buffer views[BUFFERS] = {0};
    PyObject *result = NULL;
    Watch watch;
    if (get_buffers(objects, views)) {
        if (!describe_all(views, types, &a))
            PyErr_SetString(PyExc_ValueError, "attention: the buffers do not fit one another");
        else
            result = none_or_raise(WATCHED(watch, (size_t)threads, hosts_team,
                                           lowgemm_attend_on(&a, &watch.executor)));
    }
    for (int i = 0; i < BUFFERS; i++) PyBuffer_Release(&views[i]);
    return result;
}
