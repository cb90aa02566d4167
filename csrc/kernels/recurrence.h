// What recurrent layers share. Each runs a whole sequence, so that its weights are packed once and not at every step.
//
// Sequences are (steps, batch, features), and results are contiguous. Within a step, each task has its own units.
#pragma once

#include <array>

#include "kernels/batch.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"

namespace rushlight::recurrent {

inline constexpr int64_t kUnits = 64, kSamples = 16 * kTileRows;  // One task's part of a step.
inline constexpr int64_t kMostPackedBytes = 8 << 20;              // Larger weights are packed piecemeal, at every step.
inline constexpr int64_t kSamplesWorthAThread = 10;                // With fewer, it would wait for the weights.
inline constexpr int64_t kWorkPerThread = 1 << 16;                // In multiplications.

// The lanes of row i from column j on. Those past the end, or of no matrix, are zero.
template <class T>
RUSHLIGHT_INLINE auto load_at(const Matrix<T>& matrix, int64_t i, int64_t j) {
  using Element = std::remove_const_t<T>;
  Vec<Element> lanes = {};
  if (!matrix.data) return lanes;
  if (matrix.col_stride == 1 && j + kLanes<Element> <= matrix.cols) return load(&matrix(i, j));
  for (int lane = 0; lane < kLanes<Element> && j + lane < matrix.cols; ++lane) lanes[lane] = matrix(i, j + lane);
  return lanes;
}

template <class T>
RUSHLIGHT_INLINE void store_at(const Matrix<T>& matrix, int64_t i, int64_t j, Vec<T> lanes) {
  if (j + kLanes<T> <= matrix.cols) return store(&matrix(i, j), lanes);
  store_first(&matrix(i, j), lanes, matrix.cols - j);
}

// A task's part of each row is too short for the processor to see it coming. Unless it is inlined, GCC drops
// this function as one without effects.
template <class T>
RUSHLIGHT_INLINE void prefetch(const Matrix<T>& matrix) {
  if (!matrix.data) return;
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t j = 0; j < matrix.cols; j += 64 / sizeof(T)) __builtin_prefetch(&matrix(i, j), 0, 2);
  }
}

// The samples and hidden units of one task.
struct Part {
  int64_t sample, unit, samples = kSamples, units = kUnits;

  template <class T>
  Matrix<T> of(Matrix<T> matrix) const {
    return matrix.block(sample, unit, samples, units);
  }

  template <int kGates, class T>
  std::array<Matrix<T>, kGates> of_gates(Matrix<T> gates) const {
    const int64_t hidden = gates.cols / kGates;
    std::array<Matrix<T>, kGates> parts;
    for (int gate = 0; gate < kGates; ++gate) parts[gate] = of(gates.block(0, gate * hidden, gates.rows, hidden));
    return parts;
  }
};

// Multiplies by the recurrent weights, of `rows` x `state`, step after step. Forwards it sees them as one transposed
// matrix for each gate of `hidden` rows, and backwards as they are.
template <class T>
class Recurrence {
 public:
  Recurrence(bool backward, int64_t steps, int64_t batch, int64_t rows, int64_t hidden, int64_t state)
      : backward_(backward),
        batch_(batch),
        count_(backward ? 1 : rows / hidden),
        depth_(backward ? rows : state),
        cols_(backward ? state : hidden),
        size_(packed_right_size<T>(depth_, cols_)) {
    packs_ = steps > 1 && Scratch::room<T>(count_ * size_) <= kMostPackedBytes;
    each_ = packs_ ? 0 : Scratch::room<T>(gemm_scratch<T>(kSamples, kUnits, depth_));
    threads_ = static_cast<int>(std::clamp<int64_t>(count_ * size_ * batch / kWorkPerThread, 1, thread_count()));
  }

  int64_t scratch_bytes() const { return packs_ ? Scratch::room<T>(count_ * size_) : threads_ * each_; }

  void prepare(const Array& weight, Scratch scratch) {
    weight_ = matrix_at<const T>(weight);
    scratch_ = reinterpret_cast<T*>(scratch.address);
    if (!packs_) {
      threads_ = std::min(threads_, scratch.workers(each_));
      return;
    }
    scratch_ = scratch.take<T>(count_ * size_);
    parallel_tasks(count_ * ceil_div(cols_, kUnits), threads_, [&](int64_t task, int) {
      const int64_t which = task % count_, col = task / count_ * kUnits;
      pack_right(weights(which).block(0, col, depth_, kUnits), scratch_ + which * size_ + col * depth_);
    });
  }

  // Calls body(part, worker) on the parts of a batch x units matrix.
  template <class Body>
  void for_each_part(int64_t units, const Body& body) const {
    const int64_t down = ceil_div(batch_, kSamples);
    parallel_tasks(down * ceil_div(units, kUnits), threads_,
                   [&](int64_t task, int worker) { body(Part{task % down * kSamples, task / down * kUnits}, worker); });
  }

  // Calls body(step, part, worker) on those parts, step after step. No bit depends on how they are cut.
  template <class Body>
  void for_each_step(int64_t steps, int64_t units, const Body& body) const {
    if (!packs_ || batch_ < threads_ * kSamplesWorthAThread) {
      for (int64_t step = 0; step < steps; ++step) {
        for_each_part(units, [&](Part part, int worker) { body(step, part, worker); });
      }
      return;
    }
    // Samples are independent. So a task can run some of them to the end, on whole rows and without waiting for others.
    const int64_t samples = ceil_div(batch_, round_up(ceil_div(batch_, kSamples), threads_));
    parallel_tasks(ceil_div(batch_, samples), threads_, [&](int64_t task, int worker) {
      for (int64_t step = 0; step < steps; ++step) body(step, Part{task * samples, 0, samples, units}, worker);
    });
  }

  // c = addend + that part of a times the weights `which`.
  void multiply(Part part, int worker, Matrix<const T> a, int which, Matrix<T> c, Matrix<const T> addend) const {
    a = a.block(part.sample, 0, part.samples, depth_);
    if (packs_) {
      const RightPanels<T> panels = right_packed<T>(scratch_ + which * size_, depth_);
      // A last tile of one or two rows would have too few sums to hide their latency, so it gets four.
      const int64_t cut = c.rows > kTileRows && (c.rows - 1) % kTileRows < 2 ? c.rows - 4 : c.rows;
      for (int64_t left = 0; left < c.cols; left += kUnits) {
        for (int64_t top = 0, rows = cut; top < c.rows; top += rows, rows = 4) {
          multiply_panels<T>(left_in_place(a.block(top, 0, rows, depth_)), panels.from(0, part.unit + left), depth_,
                             c.block(top, left, rows, kUnits), addend.block(top, left, rows, kUnits));
        }
      }
    } else {
      gemm<T>(a, weights(which).block(0, part.unit, depth_, kUnits), c, addend, scratch_ + worker * each_ / sizeof(T));
    }
  }

 private:
  Matrix<const T> weights(int64_t which) const {
    return backward_ ? weight_ : weight_.block(which * cols_, 0, cols_, depth_).transposed();
  }

  bool backward_;
  int64_t batch_, count_, depth_, cols_, size_, each_;
  bool packs_;
  int threads_;
  Matrix<const T> weight_;
  T* scratch_ = nullptr;
};

// Sets each vector of `to` to compute(i, j).
template <class T, class Compute>
void fill_with(Matrix<T> to, const Compute& compute) {
  for (int64_t i = 0; i < to.rows; ++i) {
    for (int64_t j = 0; j < to.cols; j += kLanes<T>) store_at(to, i, j, compute(i, j));
  }
}

}  // namespace rushlight::recurrent
