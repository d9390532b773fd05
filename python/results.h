/* A status of the C API, as Python takes it. */
#ifndef LOWGEMM_PYTHON_RESULTS_H
#define LOWGEMM_PYTHON_RESULTS_H

#include <Python.h>

#include "lowgemm.h"

static inline PyObject *raise_for(lowgemm_status status) {
    PyObject *kind = status == LOWGEMM_NO_MEMORY ? PyExc_MemoryError : PyExc_ValueError;
    /* Unlike PyErr_SetString, this survives a message that quotes bytes that are not UTF-8. */
    return PyErr_Format(kind, "%s", lowgemm_last_error());
}

static inline PyObject *none_or_raise(lowgemm_status status) {
    return status == LOWGEMM_OK ? Py_NewRef(Py_None) : raise_for(status);
}

#endif
