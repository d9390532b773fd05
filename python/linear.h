#ifndef LOWGEMM_PYTHON_LINEAR_H
#define LOWGEMM_PYTHON_LINEAR_H

#include <Python.h>

/* _core.linear */
PyObject *linear_method(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
