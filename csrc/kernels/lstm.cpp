// The recurrence of an LSTM. The gates are in PyTorch's order: input, forget, candidate, output.
#include "kernels/bind.h"
#include "kernels/recurrence.h"
#include "kernels/vector_math.h"

namespace rushlight::recurrent {
namespace {

constexpr int kGates = 4;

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
    Recurrence<T> recurrence(false, steps, out.shape[1], kGates * hidden, hidden, state);
    recurrence.prepare(weight, scratch);

    recurrence.for_each_step(steps, hidden, [&](int64_t t, Part part, int worker) {
      const auto h = t ? matrix_at<const T>(out, t - 1) : matrix_at<const T>(h0);
      const auto c = t ? matrix_at<const T>(cells, t - 1) : matrix_at<const T>(c0);
      const auto given = part.of_gates<kGates>(matrix_at<const T>(inputs, t));
      const auto sums = part.of_gates<kGates>(matrix_at<T>(gates, t));
      prefetch(part.of(matrix_at<T>(cells, t)));
      prefetch(part.of(matrix_at<T>(out, t)));
      for (int gate = 0; gate < kGates; ++gate) {
        prefetch(given[gate]);
        recurrence.multiply(part, worker, h, gate, sums[gate], given[gate]);
      }
      advance_cells(sums, part.of(c), part.of(matrix_at<T>(cells, t)), part.of(matrix_at<T>(out, t)));
    });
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
    Recurrence<T> recurrence(true, steps, cells.shape[1], kGates * hidden, hidden, state);
    recurrence.prepare(weight, scratch);
    const Matrix<T> grad_h = matrix_at<T>(grad_h0), grad_c = matrix_at<T>(grad_c0);

    recurrence.for_each_step(steps, hidden, [&](int64_t done, Part part, int worker) {
      const int64_t t = steps - 1 - done;
      const auto at = [&](const Array& array, int64_t step) { return part.of(matrix_at<const T>(array, step)); };
      CellGradients<T> step{part.of_gates<kGates>(matrix_at<const T>(gates, t)),
                            at(cells, t),
                            t ? at(cells, t - 1) : at(c0, 0),
                            at(grad_out, t),
                            at(grad_cells, t),
                            {}};
      const auto grad_gates = part.of_gates<kGates>(matrix_at<T>(grad_inputs, t));
      for (int gate = 0; gate < kGates; ++gate) prefetch(step.gates[gate]), prefetch(grad_gates[gate]);
      for (const auto& matrix : {step.before, step.grad_out, step.grad_cell}) prefetch(matrix);
      if (t + 1 < steps) {
        recurrence.multiply(part, worker, matrix_at<const T>(grad_inputs, t + 1), 0, part.of(grad_h), step.grad_out);
        step.grad_out = part.of(grad_h);
        step.grad_carried = part.of(grad_c);
      }
      step.fill(grad_gates, part.of(grad_c));
    });
    recurrence.for_each_part(state, [&](Part part, int worker) {
      recurrence.multiply(part, worker, matrix_at<const T>(grad_inputs, 0), 0, part.of(grad_h), {});
    });
  });
}
RUSHLIGHT_KERNEL(lstm_backward);

// This serves the GRU too.
int64_t recurrence_scratch(bool backward, int64_t steps, int64_t batch, int64_t hidden, int64_t rows, int64_t state,
                           bool is_double) {
  return is_double ? Recurrence<double>(backward, steps, batch, rows, hidden, state).scratch_bytes()
                   : Recurrence<float>(backward, steps, batch, rows, hidden, state).scratch_bytes();
}
RUSHLIGHT_KERNEL(recurrence_scratch);

}  // namespace
}  // namespace rushlight::recurrent
