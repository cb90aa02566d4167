// The `_kernels_<instruction set>` extension: converts arguments, and gathers the registered kernels.
#include "kernels/bind.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <string>
#include <string_view>
#include <vector>

#include "kernels/parallel.h"

namespace rushlight {

const PoolApi* shared_pool = nullptr;

namespace {

std::vector<PyMethodDef>& kernels() {
  static std::vector<PyMethodDef> all;
  return all;
}

bool fail(const char* message) {
  PyErr_SetString(PyExc_TypeError, message);
  return false;
}

bool convert_dtype(PyArrayObject* array, DType& to) {
  switch (PyArray_TYPE(array)) {
    case NPY_BOOL: to = DType::Bool; return true;
    case NPY_UINT8: to = DType::UInt8; return true;
    case NPY_INT8: to = DType::Int8; return true;
    case NPY_INT16: to = DType::Int16; return true;
    case NPY_INT32: to = DType::Int32; return true;
    case NPY_LONG:
    case NPY_LONGLONG: to = DType::Int64; return true;
    case NPY_FLOAT16: to = DType::Float16; return true;
    case NPY_FLOAT32: to = DType::Float32; return true;
    case NPY_FLOAT64: to = DType::Float64; return true;
    default:
      // ml_dtypes registers it with NumPy, so it has no fixed number.
      to = DType::BFloat16;
      return std::string_view(PyArray_DESCR(array)->typeobj->tp_name).ends_with("bfloat16") ||
             fail("kernels do not take arrays of this dtype");
  }
}

bool convert_number(PyObject* from, Array& to) {
  to.kind = Array::Kind::Number;
  if (!PyLong_Check(from)) return convert(from, to.real);
  to.dtype = DType::Int64;
  if (!convert(from, to.integer)) return false;
  to.real = static_cast<double>(to.integer);
  return true;
}

}  // namespace

bool convert(PyObject* from, Array& to) {
  if (from == Py_None) return true;
  if (!PyArray_Check(from)) return convert_number(from, to);
  auto* array = reinterpret_cast<PyArrayObject*>(from);
  to.kind = Array::Kind::Array;
  to.address = PyArray_DATA(array);
  to.ndim = PyArray_NDIM(array);
  if (to.ndim > kMaxDims) return fail("this array has too many dimensions for a tuned kernel");
  const int shift = __builtin_ctz(static_cast<unsigned>(PyArray_ITEMSIZE(array)));
  for (int d = 0; d < to.ndim; ++d) {
    to.shape[d] = PyArray_DIM(array, d);
    to.strides[d] = PyArray_STRIDE(array, d) >> shift;
  }
  return convert_dtype(array, to.dtype);
}

bool convert(PyObject* from, Ints& to) {
  if (!PyTuple_Check(from) || PyTuple_GET_SIZE(from) > kMaxDims) return fail("expected a short tuple of ints");
  to.size = static_cast<int>(PyTuple_GET_SIZE(from));
  for (int i = 0; i < to.size; ++i) {
    if (!convert(PyTuple_GET_ITEM(from, i), to.values[i])) return false;
  }
  return true;
}

bool convert(PyObject* from, Scratch& to) {
  if (!PyArray_Check(from)) return fail("scratch must be an array of bytes");
  auto* array = reinterpret_cast<PyArrayObject*>(from);
  // The engine adds 64 bytes to every request, of which alignment takes what it needs.
  const auto start = reinterpret_cast<intptr_t>(PyArray_DATA(array));
  to.address = reinterpret_cast<char*>(round_up(start, 64));
  to.bytes = std::max<int64_t>(PyArray_SIZE(array) - 64, 0);
  return true;
}

bool convert(PyObject* from, int64_t& to) {
  to = PyLong_AsLongLong(from);
  return to != -1 || !PyErr_Occurred();
}

bool convert(PyObject* from, uint64_t& to) {
  to = PyLong_AsUnsignedLongLong(from);
  return to != UINT64_MAX || !PyErr_Occurred();
}

bool convert(PyObject* from, double& to) {
  to = PyFloat_AsDouble(from);
  return to != -1 || !PyErr_Occurred();
}

bool convert(PyObject* from, bool& to) {
  const int truth = PyObject_IsTrue(from);
  to = truth > 0;
  return truth >= 0;
}

bool register_kernel(const char* name, FastCall call) {
  kernels().push_back({name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)), METH_FASTCALL, nullptr});
  return true;
}

bool run_without_gil(void (*body)(void*), void* context) {
  PyObject* error = nullptr;
  std::string message;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    body(context);
  } catch (const std::out_of_range& problem) {
    error = PyExc_IndexError;
    message = problem.what();
  } catch (const std::exception& problem) {
    error = PyExc_RuntimeError;
    message = problem.what();
  }
  PyEval_RestoreThread(thread);
  if (error) PyErr_SetString(error, message.c_str());
  return !error;
}

}  // namespace rushlight

#define RUSHLIGHT_PASTE(a, b) a##b
#define RUSHLIGHT_JOIN(a, b) RUSHLIGHT_PASTE(a, b)

PyMODINIT_FUNC RUSHLIGHT_JOIN(PyInit__kernels_, RUSHLIGHT_ISA)() {
  using namespace rushlight;
  import_array();
  PyObject* runtime = PyImport_ImportModule("rushlight.backends.cpu._runtime");
  PyObject* capsule = runtime ? PyObject_GetAttrString(runtime, "pool") : nullptr;
  shared_pool = capsule ? static_cast<const PoolApi*>(PyCapsule_GetPointer(capsule, kPoolCapsule)) : nullptr;
  Py_XDECREF(capsule);
  Py_XDECREF(runtime);
  if (!shared_pool) return nullptr;

  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernels", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  if (!definition.m_methods) {
    kernels().push_back({nullptr, nullptr, 0, nullptr});
    definition.m_methods = kernels().data();
  }
  return PyModule_Create(&definition);
}
