// The recurrence of an LSTM over a whole sequence, so that its weights are packed once and not at every step.
//
// Sequences are (steps, batch, features), and results are contiguous. The gates are in PyTorch's order: input,
// forget, candidate, output. Within a step, each task has its own hidden units.
#include <array>

#include "kernels/batch.h"
#include "kernels/bind.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "kernels/vector_math.h"

namespace rushlight {
namespace {

constexpr int kGates = 4;
constexpr int64_t kUnits = 64, kSamples = 16 * kTileRows;  // One task's part of a step.
constexpr int64_t kMostPackedBytes = 8 << 20;              // Larger weights are packed piecemeal, at every step.
constexpr int64_t kWorkPerThread = 1 << 16;                // In multiplications.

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
  int64_t sample, unit;

  template <class T>
  Matrix<T> of(Matrix<T> matrix) const {
    return matrix.block(sample, unit, kSamples, kUnits);
  }

  template <class T>
  std::array<Matrix<T>, kGates> of_gates(Matrix<T> gates) const {
    const int64_t hidden = gates.cols / kGates;
    std::array<Matrix<T>, kGates> parts;
    for (int gate = 0; gate < kGates; ++gate) parts[gate] = of(gates.block(0, gate * hidden, gates.rows, hidden));
    return parts;
  }
};

// Multiplies by the recurrent weights, step after step. They are seen as `count` matrices of depth x cols.
template <class T>
class Recurrence {
 public:
  Recurrence(int64_t steps, int64_t batch, int count, int64_t depth, int64_t cols)
      : batch_(batch), count_(count), depth_(depth), cols_(cols), size_(packed_right_size<T>(depth, cols)) {
    packs_ = steps > 1 && Scratch::room<T>(count * size_) <= kMostPackedBytes;
    each_ = packs_ ? 0 : Scratch::room<T>(gemm_scratch<T>(kSamples, kUnits, depth));
    threads_ = static_cast<int>(std::clamp<int64_t>(count * size_ * batch / kWorkPerThread, 1, thread_count()));
  }

  int64_t scratch_bytes() const { return packs_ ? Scratch::room<T>(count_ * size_) : threads_ * each_; }

  void prepare(std::array<Matrix<const T>, kGates> weights, Scratch scratch) {
    weights_ = weights;
    scratch_ = reinterpret_cast<T*>(scratch.address);
    if (!packs_) {
      threads_ = std::min(threads_, scratch.workers(each_));
      return;
    }
    scratch_ = scratch.take<T>(count_ * size_);
    parallel_tasks(count_ * ceil_div(cols_, kUnits), threads_, [&](int64_t task, int) {
      const int64_t which = task % count_, col = task / count_ * kUnits;
      pack_right(weights_[which].block(0, col, depth_, kUnits), scratch_ + which * size_ + col * depth_);
    });
  }

  // Calls body(part, worker) on the parts of a batch x units matrix.
  template <class Body>
  void for_each_part(int64_t units, const Body& body) const {
    const int64_t down = ceil_div(batch_, kSamples);
    parallel_tasks(down * ceil_div(units, kUnits), threads_,
                   [&](int64_t task, int worker) { body(Part{task % down * kSamples, task / down * kUnits}, worker); });
  }

  // c = addend + that part of a times the weights `which`.
  void multiply(Part part, int worker, Matrix<const T> a, int which, Matrix<T> c, Matrix<const T> addend) const {
    a = a.block(part.sample, 0, kSamples, depth_);
    if (packs_) {
      const RightPanels<T> panels = right_packed<T>(scratch_ + which * size_, depth_).from(0, part.unit);
      // A last tile of one or two rows would have too few sums to hide their latency, so it gets four.
      const int64_t cut = c.rows > kTileRows && (c.rows - 1) % kTileRows < 2 ? c.rows - 4 : c.rows;
      for (int64_t top = 0; top < c.rows; top += cut) {
        const auto rows = [&](auto matrix) { return matrix.block(top, 0, cut, matrix.cols); };
        multiply_panels<T>(left_in_place(rows(a)), panels, depth_, rows(c), rows(addend));
      }
    } else {
      gemm<T>(a, weights_[which].block(0, part.unit, depth_, kUnits), c, addend, scratch_ + worker * each_ / sizeof(T));
    }
  }

 private:
  int64_t batch_;
  int count_;
  int64_t depth_, cols_, size_, each_;
  bool packs_;
  int threads_;
  std::array<Matrix<const T>, kGates> weights_;
  T* scratch_ = nullptr;
};

// `state` is the size of the state that the weights multiply.
template <class T>
Recurrence<T> plan(bool backward, int64_t steps, int64_t batch, int64_t hidden, int64_t state) {
  return backward ? Recurrence<T>(steps, batch, 1, kGates * hidden, state)
                  : Recurrence<T>(steps, batch, kGates, state, hidden);
}

// Sets each vector of `to` to compute(i, j).
template <class T, class Compute>
void fill_with(Matrix<T> to, const Compute& compute) {
  for (int64_t i = 0; i < to.rows; ++i) {
    for (int64_t j = 0; j < to.cols; j += kLanes<T>) store_at(to, i, j, compute(i, j));
  }
}

// Applies the activations to `gates` in place, and fills `cell` and `out`. In one loop, the chain of dependent
// instructions would be too long for the processor to overlap iterations.
template <class T>
void advance_cells(const std::array<Matrix<T>, kGates>& gates, Matrix<const T> before, Matrix<T> cell, Matrix<T> out) {
  const Matrix<T> input = gates[0], forget = gates[1], candidate = gates[2], output = gates[3];
  for (const Matrix<T>& gate : {input, forget, output}) {
    fill_with(gate, [=](int64_t i, int64_t j) { return sigmoid(load_at(gate, i, j)); });
  }
  fill_with(candidate, [=](int64_t i, int64_t j) { return tanh(load_at(candidate, i, j)); });
  fill_with(cell, [=](int64_t i, int64_t j) {
    return load_at(forget, i, j) * load_at(before, i, j) + load_at(input, i, j) * load_at(candidate, i, j);
  });
  fill_with(out, [=](int64_t i, int64_t j) { return load_at(output, i, j) * tanh(load_at(cell, i, j)); });
}

void lstm(const Array& inputs, const Array& h0, const Array& c0, const Array& weight, const Array& out,
          const Array& cells, const Array& gates, Scratch scratch) {
  with_float_type(out.dtype, [&]<class T>(T) {
    const int64_t steps = out.shape[0], hidden = out.shape[2], state = h0.shape[1];
    Recurrence<T> recurrence = plan<T>(false, steps, out.shape[1], hidden, state);
    const auto of_gate = [&](int gate) {
      return matrix_at<const T>(weight).block(gate * hidden, 0, hidden, state).transposed();
    };
    recurrence.prepare({of_gate(0), of_gate(1), of_gate(2), of_gate(3)}, scratch);

    for (int64_t t = 0; t < steps; ++t) {
      const auto h = t ? matrix_at<const T>(out, t - 1) : matrix_at<const T>(h0);
      const auto c = t ? matrix_at<const T>(cells, t - 1) : matrix_at<const T>(c0);
      recurrence.for_each_part(hidden, [&](Part part, int worker) {
        const auto given = part.of_gates(matrix_at<const T>(inputs, t));
        const auto sums = part.of_gates(matrix_at<T>(gates, t));
        prefetch(part.of(matrix_at<T>(cells, t)));
        prefetch(part.of(matrix_at<T>(out, t)));
        for (int gate = 0; gate < kGates; ++gate) {
          prefetch(given[gate]);
          recurrence.multiply(part, worker, h, gate, sums[gate], given[gate]);
        }
        advance_cells(sums, part.of(c), part.of(matrix_at<T>(cells, t)), part.of(matrix_at<T>(out, t)));
      });
    }
  });
}
RUSHLIGHT_KERNEL(lstm);

// One part of one step of the backward pass.
template <class T>
struct CellGradients {
  std::array<Matrix<const T>, kGates> gates;
  Matrix<const T> cell, before;
  Matrix<const T> grad_out, grad_cell, grad_carried;  // The last is what reaches the cell from the next step.

  void fill(const std::array<Matrix<T>, kGates>& grad_gates, Matrix<T> grad_before) const {
    for (int64_t i = 0; i < cell.rows; ++i) {
      for (int64_t j = 0; j < cell.cols; j += kLanes<T>) {
        const auto at = [&](const Matrix<const T>& matrix) { return load_at(matrix, i, j); };
        const Vec<T> input = at(gates[0]), forget = at(gates[1]), candidate = at(gates[2]), output = at(gates[3]);
        const Vec<T> squashed = tanh(at(cell)), to_out = at(grad_out), previous = at(before);
        const Vec<T> to_cell = at(grad_cell) + at(grad_carried) + to_out * output * (1 - squashed * squashed);
        store_at(grad_gates[0], i, j, to_cell * candidate * (input * (1 - input)));
        store_at(grad_gates[1], i, j, to_cell * previous * (forget * (1 - forget)));
        store_at(grad_gates[2], i, j, to_cell * input * (1 - candidate * candidate));
        store_at(grad_gates[3], i, j, to_out * squashed * (output * (1 - output)));
        store_at(grad_before, i, j, to_cell * forget);
      }
    }
  }
};

// `grad_out` or `grad_cells` may be None. Until the end, `grad_h0` and `grad_c0` hold the current step's gradients.
void lstm_backward(const Array& grad_out, const Array& grad_cells, const Array& c0, const Array& weight,
                   const Array& cells, const Array& gates, const Array& grad_inputs, const Array& grad_h0,
                   const Array& grad_c0, Scratch scratch) {
  with_float_type(cells.dtype, [&]<class T>(T) {
    const int64_t steps = cells.shape[0], hidden = cells.shape[2], state = weight.shape[1];
    Recurrence<T> recurrence = plan<T>(true, steps, cells.shape[1], hidden, state);
    recurrence.prepare({matrix_at<const T>(weight)}, scratch);
    const Matrix<T> grad_h = matrix_at<T>(grad_h0), grad_c = matrix_at<T>(grad_c0);

    for (int64_t t = steps - 1; t >= 0; --t) {
      recurrence.for_each_part(hidden, [&](Part part, int worker) {
        const auto at = [&](const Array& array, int64_t step) { return part.of(matrix_at<const T>(array, step)); };
        CellGradients<T> step{part.of_gates(matrix_at<const T>(gates, t)),
                              at(cells, t),
                              t ? at(cells, t - 1) : at(c0, 0),
                              at(grad_out, t),
                              at(grad_cells, t),
                              {}};
        const auto grad_gates = part.of_gates(matrix_at<T>(grad_inputs, t));
        for (int gate = 0; gate < kGates; ++gate) prefetch(step.gates[gate]), prefetch(grad_gates[gate]);
        for (const auto& matrix : {step.before, step.grad_out, step.grad_cell}) prefetch(matrix);
        if (t + 1 < steps) {
          recurrence.multiply(part, worker, matrix_at<const T>(grad_inputs, t + 1), 0, part.of(grad_h), step.grad_out);
          step.grad_out = part.of(grad_h);
          step.grad_carried = part.of(grad_c);
        }
        step.fill(grad_gates, part.of(grad_c));
      });
    }
    recurrence.for_each_part(state, [&](Part part, int worker) {
      recurrence.multiply(part, worker, matrix_at<const T>(grad_inputs, 0), 0, part.of(grad_h), {});
    });
  });
}
RUSHLIGHT_KERNEL(lstm_backward);

int64_t lstm_scratch(bool backward, int64_t steps, int64_t batch, int64_t hidden, int64_t state, bool is_double) {
  return is_double ? plan<double>(backward, steps, batch, hidden, state).scratch_bytes()
                   : plan<float>(backward, steps, batch, hidden, state).scratch_bytes();
}
RUSHLIGHT_KERNEL(lstm_scratch);

}  // namespace
}  // namespace rushlight
