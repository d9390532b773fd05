/* What the files of lowgemm._core share. */
#ifndef LOWGEMM_PYTHON_EXTENSION_H
#define LOWGEMM_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "lowgemm.h"

/* ---- Converters for PyArg_ParseTuple's "O&" ---- */

#define CAPSULE_NAME "lowgemm.weights"

static inline int as_size(PyObject *object, void *address) {
    size_t *size = address;
    *size = PyLong_AsSize_t(object);
    return *size != (size_t)-1 || !PyErr_Occurred();
}

static inline int as_type(PyObject *object, void *address) {
    size_t code = 0;
    if (!as_size(object, &code)) return 0;
    *(lowgemm_type *)address = (lowgemm_type)code;
    return 1;
}

static inline int as_weights(PyObject *object, void *address) {
    const lowgemm_weights **weights = address;
    *weights = PyCapsule_GetPointer(object, CAPSULE_NAME);
    return *weights != NULL;
}

static inline lowgemm_info info_of(const lowgemm_weights *weights) {
    lowgemm_info info = {.struct_size = sizeof info};
    lowgemm_describe(weights, &info);
    return info;
}

/* ---- A status, as Python takes it ---- */

static inline PyObject *raise_for(lowgemm_status status) {
    if (status == LOWGEMM_STOPPED) return NULL; /* a signal's handler has raised */
    PyObject *kind = status == LOWGEMM_NO_MEMORY ? PyExc_MemoryError : PyExc_ValueError;
    /* Unlike PyErr_SetString, this survives a message that quotes bytes that are not UTF-8. */
    return PyErr_Format(kind, "%s", lowgemm_last_error());
}

static inline PyObject *none_or_raise(lowgemm_status status) {
    return status == LOWGEMM_OK ? Py_NewRef(Py_None) : raise_for(status);
}

/* ---- signals.c ---- */

/* An executor that pauses for Python's signal handlers, so that Ctrl-C ends a long call. */
typedef struct {
    lowgemm_executor executor;
    PyThreadState *thread;
    double checked_at;
} Watch;

/* With `hosts_team`, the count is that of the host's own OpenMP team, and is not capped. */
lowgemm_status release_gil(Watch *watch, size_t threads, bool hosts_team);
lowgemm_status regain_gil(const Watch *watch, lowgemm_status status);

/* `call` uses watch.executor. */
#define WATCHED(watch, threads, hosts_team, call)                                                  \
    regain_gil(&(watch), release_gil(&(watch), threads, hosts_team) ? LOWGEMM_INVALID : (call))

#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_state = PyEval_SaveThread();                                          \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_state);                                                         \
    } while (0)

/* ---- tensor.c ---- */

/* False unless it has four axes, whole rows of that type, and strides that the library takes. */
bool describe_tensor(const Py_buffer *view, int type, lowgemm_tensor *tensor);

/* ---- The methods of the other files ---- */

PyObject *set_main_thread_method(PyObject *module, PyObject *ident);
PyObject *attention_method(PyObject *module, PyObject *args);
PyObject *batch_matmul_method(PyObject *module, PyObject *args);
PyObject *export_nbits_method(PyObject *module, PyObject *args);
PyObject *export_ggml_method(PyObject *module, PyObject *capsule);
PyObject *linear_method(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *route_method(PyObject *module, PyObject *args);
PyObject *recur_method(PyObject *module, PyObject *args);
PyObject *convolve_method(PyObject *module, PyObject *args);

#endif
