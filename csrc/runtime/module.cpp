// The `_runtime` extension: the thread pool, cheap arrays, transfers, and which kernel libraries this processor can run.
#include <Python.h>

#include "runtime/arrays.h"
#include "runtime/pool.h"
#include "runtime/transfers.h"

namespace rushlight {
namespace {

PyObject* instruction_sets(PyObject*, PyObject*) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (avx512) return Py_BuildValue("(sss)", "avx512", "avx2", "baseline");
  if (avx2) return Py_BuildValue("(ss)", "avx2", "baseline");
  return Py_BuildValue("(s)", "baseline");
#elif defined(__aarch64__)
  return Py_BuildValue("(s)", "neon");
#else
  return Py_BuildValue("(s)", "baseline");
#endif
}

PyObject* get_thread_count(PyObject*, PyObject*) { return PyLong_FromLong(pool_api().threads()); }

PyObject* set_thread_count(PyObject*, PyObject* args) {
  int count;
  if (!PyArg_ParseTuple(args, "i", &count)) return nullptr;
  set_threads(count);
  Py_RETURN_NONE;
}

PyObject* set_thread_alone(PyObject*, PyObject* alone) {
  set_alone(alone == Py_True);
  Py_RETURN_NONE;
}

PyObject* count_shared_loops(PyObject*, PyObject*) { return PyLong_FromUnsignedLongLong(shared_loops()); }

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "The instruction sets of this processor, best first."},
    {"get_threads", get_thread_count, METH_NOARGS, "How many threads a kernel may use."},
    {"set_threads", set_thread_count, METH_VARARGS, "Set how many threads a kernel may use."},
    {"set_alone", set_thread_alone, METH_O, "Have the calling thread plan and work without the pool, or with it."},
    {"shared_loops", count_shared_loops, METH_NOARGS, "How many loops have been offered to other threads."},
    {"new_bytes", new_bytes, METH_O, "An array of bytes that owns its memory."},
    {"bytes_at", bytes_at, METH_VARARGS, "An array of bytes over a range of addresses."},
    {"viewer", make_viewer, METH_VARARGS, "A function that lays an array of one layout over a buffer."},
    {"start_transfer", start_transfer, METH_VARARGS, "Begin to move a buffer to or from a file."},
    {"is_transferred", is_transferred, METH_O, "Whether a transfer has ended."},
    {"finish_transfer", finish_transfer, METH_O, "Wait for a transfer, and return its checksum and its seconds."},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_runtime", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace rushlight

PyMODINIT_FUNC PyInit__runtime() {
  using namespace rushlight;
  PyObject* module = import_numpy() ? PyModule_Create(&definition) : nullptr;
  if (!module) return nullptr;
  PyObject* capsule = PyCapsule_New(const_cast<PoolApi*>(&pool_api()), kPoolCapsule, nullptr);
  const int status = PyModule_AddObjectRef(module, "pool", capsule);
  Py_XDECREF(capsule);
  if (status < 0) Py_CLEAR(module);
  return module;
}
