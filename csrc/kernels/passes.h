// The scratch of a *pass*: a kernel that is an object, planned from shapes alone.
//
// A pass declares its scratch by the constructors of its `Shared` and `Own`, the latter for each worker, and has
// `most_tasks()`. So the size that is planned and the pieces that are taken cannot disagree.
#pragma once

#include "kernels/parallel.h"

namespace rushlight {

// Stands in for a Scratch to count what would be taken from it.
struct Tally {
  int64_t bytes = 0;

  template <class T>
  T* take(int64_t count) {
    bytes += Scratch::room<T>(count);
    return nullptr;
  }
};

template <class Part, class Pass>
int64_t bytes_of(const Pass& pass) {
  Tally tally;
  Part{pass, tally};
  return tally.bytes;
}

// For all threads, or 0 if even one would need too much.
template <class Pass>
int64_t scratch_of(const Pass& pass) {
  constexpr int64_t kMostBytes = 32 << 20;
  const int64_t shared = bytes_of<typename Pass::Shared>(pass), own = bytes_of<typename Pass::Own>(pass);
  return shared + own > kMostBytes ? 0 : shared + own * std::min<int64_t>(thread_count(), pass.most_tasks());
}

// Calls body(task, the worker's own scratch).
template <class Pass, class Body>
void parallel_with_scratch(const Pass& pass, int64_t tasks, const Scratch& scratch, const Body& body) {
  const int64_t each = bytes_of<typename Pass::Own>(pass);
  parallel_tasks(tasks, scratch.workers(each), [&](int64_t task, int worker) {
    Scratch room{scratch.address + worker * each, each};
    body(task, typename Pass::Own(pass, room));
  });
}

// An array with a shape and no memory, which is all that planning reads.
inline Array outline(const Ints& shape) {
  Array array;
  array.ndim = shape.size;
  std::copy_n(shape.values, shape.size, array.shape);
  return array;
}

}  // namespace rushlight
