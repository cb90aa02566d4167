#include "runtime/transfers.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/threads.h"

namespace rushlight {
namespace {

constexpr int64_t kChunk = 512 << 10;  // Summed while the processor's cache still holds it.
constexpr int64_t kBlock = 4096;

// The high halves are also summed apart, since round doubles would overflow the plain sum to nothing.
uint64_t sum_of_block(const char* bytes, int64_t count) {
  uint64_t sum = 0, high = 0, word;
  for (; count >= 8; bytes += 8, count -= 8) {
    std::memcpy(&word, bytes, 8);
    sum += word;
    high += word >> 32;
  }
  word = 0;
  std::memcpy(&word, bytes, count);
  return sum + word + high * 0xBF58476D1CE4E5B8;
}

// It runs at the speed of memory, and shows a block that is lost, stale or out of place.
uint64_t extend_checksum(uint64_t checksum, const char* bytes, int64_t count) {
  for (int64_t start = 0; start < count; start += kBlock) {
    checksum = (checksum + sum_of_block(bytes + start, std::min(kBlock, count - start))) * 0x9E3779B97F4A7C15;
    checksum ^= checksum >> 32;
  }
  return checksum;
}

class Transfer {
 public:
  int descriptor = -1, writes = 0;
  char* bytes = nullptr;
  int64_t size = 0;
  std::vector<std::pair<int64_t, int64_t>> pieces;

  int error = 0;
  uint64_t checksum = 0;
  double seconds = 0;

  bool is_done() const { return state_ == kDone; }

  // Does the work, unless another thread has begun it.
  void attempt() {
    if (!claim(kRunning)) return;
    const auto began = std::chrono::steady_clock::now();
    move_all();
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    state_ = kDone;
    state_.notify_all();
  }

  void cancel() { claim(kDone); }
  void wait() const { state_.wait(kRunning); }

  // A forked child has none of the threads that would finish it, and must not write to its parent's file.
  void fail_if_inherited() {
    if (is_done() || process_ == getpid()) return;
    error = ECANCELED;
    state_ = kDone;
  }

 private:
  enum State { kWaiting, kRunning, kDone };

  bool claim(State next) {
    State expected = kWaiting;
    return state_.compare_exchange_strong(expected, next);
  }

  void move_all() {
    int64_t done = 0;
    for (const auto& [start, length] : pieces) {
      for (int64_t within = 0; within < length && done < size;) {
        const int64_t count = std::min({kChunk, length - within, size - done});
        if ((error = move(bytes + done, count, start + within))) return;
        checksum = extend_checksum(checksum, bytes + done, count);
        within += count;
        done += count;
      }
    }
  }

  int move(char* part, int64_t count, int64_t start) const {
    while (count > 0) {
      const ssize_t moved = writes ? pwrite(descriptor, part, count, start) : pread(descriptor, part, count, start);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) return moved ? errno : EIO;  // At 0, the file has been cut short.
      part += moved;
      start += moved;
      count -= moved;
    }
    return 0;
  }

  std::atomic<State> state_{kWaiting};
  const pid_t process_ = getpid();
};

// A thread that attempts transfers in order.
class Lane {
 public:
  void add(std::shared_ptr<Transfer> transfer) {
    {
      std::lock_guard lock(mutex_);
      if (!is_served_ && !(is_served_ = start_thread([this] { serve(); }))) return;  // Then `finish` does the work.
      waiting_.push_back(std::move(transfer));
    }
    wake_.notify_one();
  }

 private:
  void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return !waiting_.empty(); });
      const auto transfer = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      transfer->attempt();
    }
  }

  bool is_served_ = false;
  std::deque<std::shared_ptr<Transfer>> waiting_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// One reads and one writes. As with the pool, they are never destroyed, and a forked child starts its own.
Lane* lanes = [] {
  pthread_atfork(nullptr, nullptr, [] { lanes = new Lane[2]; });
  return new Lane[2];
}();

// Python's hold on a transfer.
struct Handle {
  std::shared_ptr<Transfer> transfer = std::make_shared<Transfer>();
  Py_buffer buffer{};
  PyObject* owner = nullptr;

  ~Handle() {
    transfer->fail_if_inherited();
    transfer->cancel();
    transfer->wait();
    PyBuffer_Release(&buffer);
    Py_XDECREF(owner);
  }
};

constexpr char kName[] = "rushlight.transfer";

Handle* handle_in(PyObject* capsule) { return static_cast<Handle*>(PyCapsule_GetPointer(capsule, kName)); }

void complete(Transfer& transfer) {
  transfer.fail_if_inherited();
  if (transfer.is_done()) return;
  PyThreadState* thread = PyEval_SaveThread();
  transfer.attempt();
  transfer.wait();
  PyEval_RestoreThread(thread);
}

}  // namespace

PyObject* start_transfer(PyObject*, PyObject* args) {
  auto handle = std::make_unique<Handle>();
  Transfer& transfer = *handle->transfer;
  PyObject *pieces, *owner;
  int at_once;
  if (!PyArg_ParseTuple(args, "iw*O!ppO", &transfer.descriptor, &handle->buffer, &PyList_Type, &pieces,
                        &transfer.writes, &at_once, &owner)) {
    return nullptr;
  }
  handle->owner = Py_NewRef(owner);
  transfer.bytes = static_cast<char*>(handle->buffer.buf);
  transfer.size = handle->buffer.len;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pieces); ++i) {
    long long start, length;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(pieces, i), "LL", &start, &length)) return nullptr;
    transfer.pieces.emplace_back(start, length);
  }
  if (at_once) {
    complete(transfer);
  } else {
    lanes[transfer.writes].add(handle->transfer);
  }
  PyObject* capsule = PyCapsule_New(handle.get(), kName, [](PyObject* dying) { delete handle_in(dying); });
  if (capsule) handle.release();
  return capsule;
}

PyObject* is_transferred(PyObject*, PyObject* capsule) {
  const Handle* handle = handle_in(capsule);
  return handle ? PyBool_FromLong(handle->transfer->is_done()) : nullptr;
}

PyObject* finish_transfer(PyObject*, PyObject* capsule) {
  const Handle* handle = handle_in(capsule);
  if (!handle) return nullptr;
  Transfer& transfer = *handle->transfer;
  complete(transfer);
  if ((errno = transfer.error)) return PyErr_SetFromErrno(PyExc_OSError);
  return Py_BuildValue("Kd", static_cast<unsigned long long>(transfer.checksum), transfer.seconds);
}

}  // namespace rushlight
