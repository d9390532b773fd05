/* The extension's attention: four-dimensional buffers become the C API's tensors. */
#ifndef LOWGEMM_PYTHON_ATTENTION_H
#define LOWGEMM_PYTHON_ATTENTION_H

#include <Python.h>

PyObject *attention_method(PyObject *module, PyObject *args);

#endif
