// NumPy's constructors, without the parsing of arguments that is most of their cost on a tiny tensor.
#pragma once

#include <Python.h>

namespace rushlight {

// Returns false with a Python error set.
bool import_numpy();

// new_bytes(size): an array of bytes that owns its memory.
PyObject* new_bytes(PyObject* module, PyObject* size);

// bytes_at(address, size): an array of bytes that does not own its memory.
PyObject* bytes_at(PyObject* module, PyObject* args);

// viewer(shape, strides, dtype): a function from a buffer and an offset to an array of that layout. Both count elements.
PyObject* make_viewer(PyObject* module, PyObject* args);

}  // namespace rushlight
