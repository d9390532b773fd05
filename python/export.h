#ifndef LOWGEMM_PYTHON_EXPORT_H
#define LOWGEMM_PYTHON_EXPORT_H

#include <Python.h>

/* _core.export_nbits and _core.export_ggml */
PyObject *export_nbits_method(PyObject *module, PyObject *args);
PyObject *export_ggml_method(PyObject *module, PyObject *capsule);

#endif
