// The recurrence of a GRU. The gates are in PyTorch's order: reset, keep, candidate. The array `gates` also has a
// fourth part, the state's share of the candidate before it is reset.
#include "kernels/bind.h"
#include "kernels/recurrence.h"
#include "kernels/vector_math.h"

namespace rushlight::recurrent {
namespace {

constexpr int kGates = 3;

// The first two gates and the fourth hold the state's shares. Completes the gates, and fills `out`.
template <class T>
void advance_state(const std::array<Matrix<const T>, kGates>& given, const std::array<Matrix<T>, kGates + 1>& gates,
                   Matrix<const T> before, Matrix<T> out) {
  const Matrix<T> reset = gates[0], keep = gates[1], candidate = gates[2], share = gates[3];
  for (int gate = 0; gate < 2; ++gate) {
    fill_with(gates[gate], [ours = gates[gate], theirs = given[gate]](int64_t i, int64_t j) {
      return sigmoid(load_at(ours, i, j) + load_at(theirs, i, j));
    });
  }
  fill_with(candidate, [=, theirs = given[2]](int64_t i, int64_t j) {
    return tanh(load_at(theirs, i, j) + load_at(reset, i, j) * load_at(share, i, j));
  });
  fill_with(out, [=](int64_t i, int64_t j) {
    return load_at(candidate, i, j) + load_at(keep, i, j) * (load_at(before, i, j) - load_at(candidate, i, j));
  });
}

// `bias` may be None.
void gru(const Array& inputs, const Array& h0, const Array& weight, const Array& bias, const Array& out,
         const Array& gates, Scratch scratch) {
  with_float_type(out.dtype, [&]<class T>(T) {
    const int64_t steps = out.shape[0], batch = out.shape[1], hidden = out.shape[2];
    Recurrence<T> recurrence(false, steps, batch, kGates * hidden, hidden, hidden);
    recurrence.prepare(weight, scratch);
    const Matrix<const T> biases{bias.data<T>(), batch, kGates * hidden, 0, bias.strides[0]};

    recurrence.for_each_step(steps, hidden, [&](int64_t t, Part part, int worker) {
      const auto h = t ? matrix_at<const T>(out, t - 1) : matrix_at<const T>(h0);
      const auto given = part.of_gates<kGates>(matrix_at<const T>(inputs, t)), added = part.of_gates<kGates>(biases);
      const auto sums = part.of_gates<kGates + 1>(matrix_at<T>(gates, t));
      for (int gate = 0; gate < kGates; ++gate) {
        prefetch(given[gate]);
        recurrence.multiply(part, worker, h, gate, sums[gate < 2 ? gate : 3], added[gate]);
      }
      advance_state(given, sums, part.of(h), part.of(matrix_at<T>(out, t)));
    });
  });
}
RUSHLIGHT_KERNEL(gru);

// `grad_shares` is the gradient of the state's shares of the gates. Until the end, `grad_h0` holds the current step's.
void gru_backward(const Array& grad_out, const Array& h0, const Array& weight, const Array& out, const Array& gates,
                  const Array& grad_inputs, const Array& grad_shares, const Array& grad_h0, Scratch scratch) {
  with_float_type(out.dtype, [&]<class T>(T) {
    const int64_t steps = out.shape[0], hidden = out.shape[2];
    Recurrence<T> recurrence(true, steps, out.shape[1], kGates * hidden, hidden, hidden);
    recurrence.prepare(weight, scratch);
    const auto carry_back = [&](Part part, int worker, int64_t step) {
      const Matrix<T> grad_h = part.of(matrix_at<T>(grad_h0));
      recurrence.multiply(part, worker, matrix_at<const T>(grad_shares, step), 0, grad_h, grad_h);
      return Matrix<const T>(grad_h);
    };

    recurrence.for_each_step(steps, hidden, [&](int64_t done, Part part, int worker) {
      const int64_t t = steps - 1 - done;
      const auto saved = part.of_gates<kGates + 1>(matrix_at<const T>(gates, t));
      const auto to_inputs = part.of_gates<kGates>(matrix_at<T>(grad_inputs, t));
      const auto to_shares = part.of_gates<kGates>(matrix_at<T>(grad_shares, t));
      const auto before = part.of(t ? matrix_at<const T>(out, t - 1) : matrix_at<const T>(h0));
      const auto incoming = part.of(matrix_at<const T>(grad_out, t));
      for (const auto& matrix : {saved[0], saved[1], saved[2], saved[3], before, incoming}) prefetch(matrix);
      const auto carried = t + 1 < steps ? carry_back(part, worker, t + 1) : Matrix<const T>{};
      fill_with(part.of(matrix_at<T>(grad_h0)), [&](int64_t i, int64_t j) {
        const auto at = [&](const Matrix<const T>& matrix) { return load_at(matrix, i, j); };
        const Vec<T> reset = at(saved[0]), keep = at(saved[1]), candidate = at(saved[2]);
        const Vec<T> to_state = at(incoming) + at(carried);
        const Vec<T> to_candidate = to_state * (1 - keep) * (1 - candidate * candidate);
        const Vec<T> to_gates[] = {to_candidate * at(saved[3]) * (reset * (1 - reset)),
                                   to_state * (at(before) - candidate) * (keep * (1 - keep)), to_candidate};
        for (int gate = 0; gate < kGates; ++gate) {
          store_at(to_inputs[gate], i, j, to_gates[gate]);
          store_at(to_shares[gate], i, j, gate < 2 ? to_gates[gate] : to_candidate * reset);
        }
        return to_state * keep;
      });
    });
    recurrence.for_each_part(hidden, [&](Part part, int worker) { carry_back(part, worker, 0); });
  });
}
RUSHLIGHT_KERNEL(gru_backward);

}  // namespace
}  // namespace rushlight::recurrent
