#include "extension.h"

/* All are float32. The C API takes no lengths, so every size comes from the buffer itself. */
enum { INITIAL, FINAL, OUT, FIRST_INPUT, MOST_BUFFERS = FIRST_INPUT + 6 };

static bool get_buffers(PyObject *const *objects, Py_buffer *views) {
    for (int i = 0; i < MOST_BUFFERS; i++) {
        const int flags = i == INITIAL ? PyBUF_C_CONTIGUOUS
                          : i == FINAL ? PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE
                          : i == OUT   ? PyBUF_STRIDED
                                       : PyBUF_STRIDED_RO;
        if (!objects[i] || Py_IsNone(objects[i])) continue;
        if (PyObject_GetBuffer(objects[i], &views[i], flags) != 0) return false;
    }
    return true;
}

static PyObject *release_buffers(Py_buffer *views, PyObject *result) {
    for (int i = 0; i < MOST_BUFFERS; i++) PyBuffer_Release(&views[i]);
    if (result || PyErr_Occurred()) return result;
    return PyErr_Format(PyExc_ValueError, "the buffers do not fit one another");
}

static bool holds(const Py_buffer *view, size_t floats) {
    return !view->obj ||
           ((size_t)view->len == floats * sizeof(float) && PyBuffer_IsContiguous(view, 'C'));
}

static bool describe_outputs(const Py_buffer *views, const lowgemm_tensor *like, size_t floats,
                             float **out, size_t *out_byte_strides, lowgemm_states *states) {
    lowgemm_tensor tensor;
    if (!describe_tensor(&views[OUT], LOWGEMM_F32, &tensor)) return false;
    *out = views[OUT].buf;
    memcpy(out_byte_strides, tensor.byte_strides, sizeof tensor.byte_strides);
    states->initial = views[INITIAL].buf;
    states->final = views[FINAL].buf;
    return !memcmp(tensor.shape, like->shape, sizeof tensor.shape) && states->snapshots &&
           holds(&views[INITIAL], like->shape[0] * floats) &&
           holds(&views[FINAL], states->snapshots * like->shape[0] * floats);
}

PyObject *recur_method(PyObject *Py_UNUSED(module), PyObject *args) {
    enum { Q = FIRST_INPUT, K, V, BETA, G, RATES };
    lowgemm_recurrence r = {.struct_size = sizeof r};
    PyObject *o[MOST_BUFFERS] = {0}, *result = NULL;
    int softplus = 0, hosts_team = 0;
    size_t threads = 0;
    if (!PyArg_ParseTuple(args, "OOOO&O&OOOOOOfp|p", &o[INITIAL], &o[FINAL], &o[OUT], as_size,
                          &r.states.snapshots, as_size, &threads, &o[Q], &o[K], &o[V], &o[BETA],
                          &o[G], &o[RATES], &r.scale, &softplus, &hosts_team))
        return NULL;
    Py_buffer views[MOST_BUFFERS] = {0};
    if (!get_buffers(o, views)) return release_buffers(views, NULL);
    r.softplus = softplus;
    r.rates = views[RATES].buf;
    r.keys_first = !views[RATES].obj;
    r.rule = r.keys_first ? LOWGEMM_DELTA_RULE : LOWGEMM_SELECTIVE_SCAN;
    lowgemm_tensor *tensors[] = {&r.q, &r.k, &r.v, &r.beta, &r.g};
    bool fit = true;
    for (int i = Q; i <= (r.keys_first ? G : BETA); i++)
        fit = fit && describe_tensor(&views[i], LOWGEMM_F32, tensors[i - Q]);
    const size_t floats = r.v.shape[1] * r.k.shape[3] * r.v.shape[3];
    Watch watch;
    if (fit && holds(&views[RATES], r.v.shape[1]) &&
        describe_outputs(views, &r.v, floats, &r.out, r.out_byte_strides, &r.states))
        result = none_or_raise(
            WATCHED(watch, threads, hosts_team, lowgemm_recur_on(&r, &watch.executor)));
    return release_buffers(views, result);
}

PyObject *convolve_method(PyObject *Py_UNUSED(module), PyObject *args) {
    enum { X = FIRST_INPUT, WEIGHTS, BIAS };
    lowgemm_convolution c = {.struct_size = sizeof c};
    PyObject *o[MOST_BUFFERS] = {0}, *result = NULL;
    int activation = 0, hosts_team = 0;
    size_t threads = 0;
    if (!PyArg_ParseTuple(args, "OOOO&O&OOOO&i|p", &o[INITIAL], &o[FINAL], &o[OUT], as_size,
                          &c.states.snapshots, as_size, &threads, &o[X], &o[WEIGHTS], &o[BIAS],
                          as_size, &c.taps, &activation, &hosts_team))
        return NULL;
    Py_buffer views[MOST_BUFFERS] = {0};
    if (!get_buffers(o, views) || !describe_tensor(&views[X], LOWGEMM_F32, &c.x))
        return release_buffers(views, NULL);
    c.activation = (lowgemm_activation)activation;
    c.weights = views[WEIGHTS].buf;
    c.bias = views[BIAS].buf;
    const size_t channels = c.x.shape[3];
    Watch watch;
    if (holds(&views[WEIGHTS], channels * c.taps) && holds(&views[BIAS], channels) &&
        describe_outputs(views, &c.x, channels * (c.taps - 1), &c.out, c.out_byte_strides,
                         &c.states))
        result = none_or_raise(
            WATCHED(watch, threads, hosts_team, lowgemm_convolve_on(&c, &watch.executor)));
    return release_buffers(views, result);
}
