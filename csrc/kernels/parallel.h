// Loops over the thread pool.
//
// No result may depend on the thread count. So cut work into tasks by its shape alone, give each task its
// own outputs, and add partial sums in the order of their tasks. Bodies must not throw.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/array.h"
#include "runtime/pool.h"

namespace rushlight {

extern const PoolApi* shared_pool;

inline int thread_count() { return shared_pool->threads(); }

// Calls body(task, worker) for each task, with worker < workers.
template <class Body>
void parallel_tasks(int64_t tasks, int workers, const Body& body) {
  const Task trampoline = [](const void* context, int64_t task, int worker) {
    (*static_cast<const Body*>(context))(task, worker);
  };
  shared_pool->run(tasks, workers, trampoline, &body);
}

// Calls body(begin, end) on consecutive ranges of `grain` items.
template <class Body>
void parallel_ranges(int64_t count, int64_t grain, const Body& body) {
  grain = std::max<int64_t>(grain, 1);
  parallel_tasks(ceil_div(count, grain), INT32_MAX,
                 [&](int64_t task, int) { body(task * grain, std::min(count, (task + 1) * grain)); });
}

}  // namespace rushlight
