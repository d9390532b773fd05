/* The extension's routed experts: flat buffers become the C API's layer. */
#ifndef LOWGEMM_PYTHON_ROUTE_H
#define LOWGEMM_PYTHON_ROUTE_H

#include <Python.h>

PyObject *route_method(PyObject *module, PyObject *args);

#endif
