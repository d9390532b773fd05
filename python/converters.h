/* Converters for PyArg_ParseTuple's "O&". */
#ifndef LOWGEMM_PYTHON_CONVERTERS_H
#define LOWGEMM_PYTHON_CONVERTERS_H

#include <Python.h>

#include "lowgemm.h"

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

#endif
