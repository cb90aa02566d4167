#include "runtime/pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/threads.h"

namespace rushlight {
namespace {

// Long enough to bridge the Python between two kernels, evictions included. A sleeper wakes too late for a small one.
constexpr auto kSpinTime = std::chrono::milliseconds(2);

void relax(int spins) {
  if (spins % 256 == 255) {
    std::this_thread::yield();  // On a crowded machine, the thread that we wait for may need this core.
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Pool {
 public:
  void run(int64_t count, int workers, Task task, const void* context) {
    // A second Python thread, or a nested loop, works alone rather than wait for the pool.
    if (workers <= 1 || busy_.exchange(true)) {
      for (int64_t i = 0; i < count; ++i) task(context, i, 0);
      return;
    }
    hire(workers - 1);
    job_ = {count, workers, task, context};
    next_ = 0;
    open_ = true;
    ++epoch_;
    if (sleepers_ > 0) {
      std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    work(0);
    // Helpers read job_ only between entering and leaving, and only if it was open once they were inside.
    // So the caller never waits for one that is still waking up.
    open_ = false;
    for (int spins = 0; inside_ > 0; ++spins) relax(spins);
    busy_ = false;
  }

  uint64_t shared_loops() const { return epoch_; }

 private:
  struct Job {
    int64_t count;
    int workers;
    Task task;
    const void* context;
  };

  void hire(int helpers) {
    // If the system allows no more threads, those that exist share the work.
    while (hired_ < helpers && start_thread([this, worker = hired_ + 1] { serve(worker); })) ++hired_;
  }

  void work(int worker) {
    for (int64_t i; (i = next_.fetch_add(1)) < job_.count;) job_.task(job_.context, i, worker);
  }

  void serve(int worker) {
    for (uint64_t seen = 0;;) {
      seen = await_job(seen, worker < pool_api().threads());
      ++inside_;
      if (open_ && worker < job_.workers) work(worker);
      --inside_;
    }
  }

  uint64_t await_job(uint64_t seen, bool spin) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 0; spin && epoch_ == seen; ++spins) {
      relax(spins);
      if (spins % 64 == 63 && std::chrono::steady_clock::now() > deadline) break;
    }
    if (epoch_ == seen) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, [&] { return epoch_ != seen; });
      --sleepers_;
    }
    return epoch_;
  }

  Job job_{};
  int hired_ = 0;
  std::atomic<bool> busy_{false}, open_{false};
  std::atomic<int> inside_{0}, sleepers_{0};
  alignas(64) std::atomic<uint64_t> epoch_{0};
  alignas(64) std::atomic<int64_t> next_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
};

std::atomic<int> thread_count{1};
thread_local bool is_alone = false;

// Never destroyed: helpers outlive main. A forked child has none of them, so it starts a new pool.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

int threads() { return is_alone ? 1 : thread_count.load(); }

void run(int64_t count, int workers, Task task, const void* context) {
  pool->run(count, static_cast<int>(std::min<int64_t>({count, workers, threads()})), task, context);
}

}  // namespace

const PoolApi& pool_api() {
  static const PoolApi api{run, threads};
  return api;
}

void set_threads(int count) { thread_count = count; }

uint64_t shared_loops() { return pool->shared_loops(); }

void set_alone(bool alone) { is_alone = alone; }

}  // namespace rushlight
