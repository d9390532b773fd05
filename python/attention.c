#include "extension.h"

enum { Q, K, V, OUT, MASK, SINKS, BUFFERS };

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
