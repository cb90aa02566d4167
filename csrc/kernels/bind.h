// RUSHLIGHT_KERNEL(f) offers the C++ function f to Python under the same name.
//
// Parameters may be Array, Ints, Scratch, int64_t, uint64_t, double or bool, and the result void or int64_t.
// f runs without the GIL. std::out_of_range becomes IndexError, and other exceptions RuntimeError.
#pragma once

#include <Python.h>

#include <tuple>
#include <type_traits>

#include "kernels/array.h"

namespace rushlight {

// Each returns false with a Python error set.
bool convert(PyObject* from, Array& to);
bool convert(PyObject* from, Ints& to);
bool convert(PyObject* from, Scratch& to);
bool convert(PyObject* from, int64_t& to);
bool convert(PyObject* from, uint64_t& to);
bool convert(PyObject* from, double& to);
bool convert(PyObject* from, bool& to);

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);

bool register_kernel(const char* name, FastCall call);
bool run_without_gil(void (*body)(void*), void* context);

template <class Result, class... Parameters>
PyObject* call_kernel(Result (*kernel)(Parameters...), PyObject* const* args, Py_ssize_t count) {
  if (count != sizeof...(Parameters)) {
    return PyErr_Format(PyExc_TypeError, "this kernel takes %zu arguments, not %zd", sizeof...(Parameters), count);
  }
  std::tuple<std::decay_t<Parameters>...> values;
  if (!std::apply([&](auto&... value) { return (convert(*args++, value) && ...); }, values)) return nullptr;
  [[maybe_unused]] int64_t result = 0;
  auto body = [&] {
    if constexpr (std::is_void_v<Result>) {
      std::apply(kernel, values);
    } else {
      result = std::apply(kernel, values);
    }
  };
  if (!run_without_gil([](void* context) { (*static_cast<decltype(body)*>(context))(); }, &body)) return nullptr;
  if constexpr (std::is_void_v<Result>) {
    Py_RETURN_NONE;
  } else {
    return PyLong_FromLongLong(result);
  }
}

template <auto kKernel>
bool register_kernel(const char* name) {
  return register_kernel(
      name, [](PyObject*, PyObject* const* args, Py_ssize_t count) { return call_kernel(kKernel, args, count); });
}

#define RUSHLIGHT_KERNEL(name) [[maybe_unused]] static const bool name##_is_registered = register_kernel<name>(#name)

}  // namespace rushlight
