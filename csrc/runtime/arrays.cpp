#include "runtime/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <memory>
#include <vector>

namespace rushlight {
namespace {

struct Layout {
  std::vector<npy_intp> shape, byte_strides;
  PyArray_Descr* dtype = nullptr;
  npy_intp itemsize = 0, span = 0;  // In bytes. An empty array has no span.

  ~Layout() { Py_XDECREF(dtype); }
};

Layout* layout_in(PyObject* capsule) { return static_cast<Layout*>(PyCapsule_GetPointer(capsule, nullptr)); }

bool read_ints(PyObject* tuple, std::vector<npy_intp>& to) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); ++i) to.push_back(PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, i)));
  return !PyErr_Occurred();
}

PyObject* view(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
  if (count != 2 || !PyArray_Check(args[0])) return PyErr_Format(PyExc_TypeError, "expected a buffer and an offset");
  Layout& layout = *layout_in(capsule);
  auto* buffer = reinterpret_cast<PyArrayObject*>(args[0]);
  const npy_intp offset = layout.span ? PyLong_AsSsize_t(args[1]) : 0;
  const npy_intp size = PyArray_NDIM(buffer) == 1 && PyArray_IS_C_CONTIGUOUS(buffer) ? PyArray_DIM(buffer, 0) : -1;
  if (offset < 0 || layout.span > size || (offset && offset > (size - layout.span) / layout.itemsize)) {
    return PyErr_Format(PyExc_RuntimeError, "a tensor that spans %zd bytes from element %zd is out of bounds for its "
                        "storage of %zd bytes", layout.span, offset, size);
  }
  Py_INCREF(layout.dtype);
  PyObject* array = PyArray_NewFromDescr(
      &PyArray_Type, layout.dtype, static_cast<int>(layout.shape.size()), layout.shape.data(),
      layout.byte_strides.data(), PyArray_BYTES(buffer) + offset * layout.itemsize,
      PyArray_FLAGS(buffer) & NPY_ARRAY_WRITEABLE, nullptr);
  if (array && PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array), Py_NewRef(args[0])) < 0) Py_CLEAR(array);
  return array;
}

PyMethodDef view_method = {"view", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(view)), METH_FASTCALL,
                           nullptr};

}  // namespace

bool import_numpy() { return PyArray_ImportNumPyAPI() == 0; }

PyObject* new_bytes(PyObject*, PyObject* size) {
  npy_intp length = PyLong_AsSsize_t(size);
  return length == -1 && PyErr_Occurred() ? nullptr : PyArray_SimpleNew(1, &length, NPY_UINT8);
}

PyObject* bytes_at(PyObject*, PyObject* args) {
  Py_ssize_t address, size;
  if (!PyArg_ParseTuple(args, "nn", &address, &size)) return nullptr;
  npy_intp length = size;
  return PyArray_SimpleNewFromData(1, &length, NPY_UINT8, reinterpret_cast<void*>(address));
}

PyObject* make_viewer(PyObject*, PyObject* args) {
  PyObject *shape, *strides;
  auto layout = std::make_unique<Layout>();
  if (!PyArg_ParseTuple(args, "O!O!O&", &PyTuple_Type, &shape, &PyTuple_Type, &strides, PyArray_DescrConverter,
                        &layout->dtype) ||
      !read_ints(shape, layout->shape) || !read_ints(strides, layout->byte_strides)) {
    return nullptr;
  }
  if (layout->shape.size() != layout->byte_strides.size()) {
    return PyErr_Format(PyExc_ValueError, "a layout needs a stride for each dimension");
  }
  layout->span = layout->itemsize = PyDataType_ELSIZE(layout->dtype);
  for (size_t d = 0; d < layout->shape.size(); ++d) {
    const npy_intp size = layout->shape[d], stride = layout->byte_strides[d] *= layout->itemsize;
    layout->span = layout->span && size ? layout->span + (size - 1) * stride : 0;
  }
  PyObject* capsule = PyCapsule_New(layout.get(), nullptr, [](PyObject* dying) { delete layout_in(dying); });
  if (!capsule) return nullptr;
  layout.release();
  PyObject* function = PyCFunction_New(&view_method, capsule);
  Py_DECREF(capsule);
  return function;
}

}  // namespace rushlight
