// Reading and writing a file beside the program. A Python thread would seldom win the GIL from a training loop.
#pragma once

#include <Python.h>

namespace rushlight {

// start_transfer(descriptor, buffer, pieces, writes, at_once, owner): move the bytes of `buffer` to or from `pieces` of
// the file, a list of (start, length). Unless it is done `at_once`, another thread does it. The result holds `buffer`
// and `owner`, and dropping it cancels the transfer or waits for it.
PyObject* start_transfer(PyObject* module, PyObject* args);

PyObject* is_transferred(PyObject* module, PyObject* transfer);

// Waits, or does the work if no thread has begun it. Returns the checksum and the seconds taken, or raises OSError.
PyObject* finish_transfer(PyObject* module, PyObject* transfer);

}  // namespace rushlight
