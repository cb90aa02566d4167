// The process's one thread pool, as the kernel libraries see it.
#pragma once

#include <cstdint>

namespace rushlight {

using Task = void (*)(const void* context, int64_t index, int worker);

struct PoolApi {
  // Runs task(context, i, worker) for every i below `count`, with worker < `workers`, and returns when
  // all are done. Tasks must not throw.
  void (*run)(int64_t count, int workers, Task task, const void* context);
  int (*threads)();
};

inline constexpr char kPoolCapsule[] = "rushlight.backends.cpu._runtime.pool";

const PoolApi& pool_api();
void set_threads(int count);

// How many loops have been offered to other threads. Tests learn from it whether a shape is split.
uint64_t shared_loops();

// While this is set, `threads()` is 1 in the calling thread. That tells the least scratch that a kernel can run with.
void set_alone(bool alone);

}  // namespace rushlight
