// Cross-entropy with class indices, straight from the logits.
//
// The logits have their classes along dimension 1, and are either contiguous or adjacent along that dimension. All
// other operands are contiguous. A "position" is one line of logits, with one target.
#include <string>

#include "kernels/bind.h"
#include "kernels/lines.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

enum Reduction : int64_t { kNone, kMean, kSum };  // As in backends/cpu/tuned/cross_entropy.py.

constexpr int64_t kMaxTasks = 256;

template <class S, class T = Wide<S>>
class Problem {
 public:
  const int64_t classes, positions;
  const S* const weights;

  Problem(const Array& x, const Array& target, const Array& weight, int64_t ignore_index)
      : classes(x.shape[1]),
        positions(target.numel()),
        weights(weight.data<S>()),
        targets_(target.data<int64_t>()),
        ignore_index_(ignore_index),
        lines_(x, 1),
        by_rows_(classes == 1 || x.strides[1] == 1) {
    if (by_rows_) lines_.outer = positions, lines_.inner = 1;
    grain_ = std::max(lines_.grain(), ceil_div(lines_.groups(), kMaxTasks));
  }

  bool counts(int64_t position) const { return targets_[position] != ignore_index_; }
  int64_t target(int64_t position) const { return targets_[position]; }
  T weight(int64_t position) const { return weights ? T{weights[target(position)]} : 1; }

  // Checks every target, and returns what a mean divides by.
  double checked_total_weight() const {
    int64_t count = 0;
    double total = 0;
    for (int64_t position = 0; position < positions; ++position) {
      if (!counts(position)) continue;
      if (target(position) < 0 || target(position) >= classes) {
        throw std::out_of_range("cross_entropy: Target " + std::to_string(target(position)) +
                                " is out of bounds for " + std::to_string(classes) + " classes");
      }
      ++count;
      if (weights) total += weight(position);
    }
    return weights ? total : count;
  }

  int64_t tasks() const { return ceil_div(lines_.groups(), grain_); }

  // Calls body(line, start, position) for the lines of a task, where start(array) points to the line in `array`.
  template <class Body>
  void visit(int64_t task, Body body) const {
    const int64_t begin = task * grain_, end = std::min(begin + grain_, lines_.groups());
    lines_.visit(begin, end, [&](auto line, int64_t offset, int64_t position) {
      const auto start = [&](const Array& array) {
        return array.data<S>() + (by_rows_ ? row_offset(array, position) : offset);
      };
      body(line, start, position);
    });
  }

  // Where the target's element is, from the start of the lines of which this position's is the `lane`th.
  int64_t target_offset(int64_t position, int lane) const { return target(position) * lines_.inner + lane; }

 private:
  static int64_t row_offset(const Array& array, int64_t position) {
    int64_t offset = 0;
    for (int d = array.ndim - 1; d > 1; --d) {
      offset += position % array.shape[d] * array.strides[d];
      position /= array.shape[d];
    }
    return offset + position * array.strides[0];
  }

  const int64_t* targets_;
  int64_t ignore_index_;
  Lines<T> lines_;
  bool by_rows_;
  int64_t grain_;
};

// `normalizers` gets the peak of each position, and then each `log_total`.
void cross_entropy(int64_t reduction, int64_t ignore_index, double smoothing, const Array& x, const Array& target,
                   const Array& weight, const Array& out, const Array& normalizers) {
  with_stored_type(x.dtype, [&]<class S>(S) {
    using T = Wide<S>;
    const Problem<S> problem(x, target, weight, ignore_index);
    const double total_weight = problem.checked_total_weight();
    const T on_target = static_cast<T>(1 - smoothing), on_each = static_cast<T>(smoothing / problem.classes);
    double sums[kMaxTasks];

    parallel_tasks(problem.tasks(), INT32_MAX, [&](int64_t task, int) {
      double sum = 0;
      problem.visit(task, [&](auto line, auto start, int64_t first) {
        const S* logits = start(x);
        const auto normalizer = LogSumExp<T>::of(line, logits);
        line.write(normalizers.data<T>() + first, normalizer.peak);
        line.write(normalizers.data<T>() + problem.positions + first, normalizer.log_total);
        const Vec<T> spread = smoothing == 0 ? Vec<T>{} : on_each * line.sum([&](auto at) {
          const Vec<T> log_probability = normalizer.log_probability(at.load(logits));
          return problem.weights ? log_probability * at.load_along(problem.weights) : log_probability;
        });
        for (int lane = 0; lane < line.width; ++lane) {
          const int64_t position = first + lane;
          T loss = 0;
          if (problem.counts(position)) {
            const T below_peak = normalizer.peak[lane] - logits[problem.target_offset(position, lane)];
            loss = on_target * problem.weight(position) * (below_peak + normalizer.log_total[lane]) - spread[lane];
          }
          if (reduction == kNone) out.data<S>()[position] = S(loss);
          sum += loss;
        }
      });
      sums[task] = sum;
    });

    if (reduction == kNone) return;
    double total = 0;
    for (int64_t task = 0; task < problem.tasks(); ++task) total += sums[task];
    *out.data<S>() = S(static_cast<T>(reduction == kMean ? total / total_weight : total));
  });
}

void cross_entropy_backward(int64_t reduction, int64_t ignore_index, double smoothing, const Array& grad,
                            const Array& x, const Array& target, const Array& weight, const Array& normalizers,
                            const Array& out) {
  with_stored_type(x.dtype, [&]<class S>(S) {
    using T = Wide<S>;
    const Problem<S> problem(x, target, weight, ignore_index);
    // The targets are checked again, because a write through `.data` may have changed them.
    const double total_weight = problem.checked_total_weight();
    const T shared_grad = static_cast<T>(*grad.data<S>() / (reduction == kMean ? total_weight : 1));
    const T on_target = static_cast<T>(1 - smoothing), on_each = static_cast<T>(smoothing / problem.classes);
    double all_weights = problem.weights ? 0 : problem.classes;
    for (int64_t c = 0; problem.weights && c < problem.classes; ++c) all_weights += problem.weights[c];

    parallel_tasks(problem.tasks(), INT32_MAX, [&](int64_t task, int) {
      problem.visit(task, [&](auto line, auto start, int64_t first) {
        // The gradient is `mass` times the probabilities, less that mass as it lies on the smoothed target.
        const S *logits = start(x), *weights = problem.weights;
        T target_mass[kLanes<T>] = {}, incoming[kLanes<T>] = {};
        T target_logit[kLanes<T>] = {}, target_weight[kLanes<T>] = {};
        for (int lane = 0; lane < line.width; ++lane) {
          if (!problem.counts(first + lane)) continue;
          incoming[lane] = reduction == kNone ? T{grad.data<S>()[first + lane]} : shared_grad;
          target_logit[lane] = logits[problem.target_offset(first + lane, lane)];
          target_weight[lane] = problem.weight(first + lane);
          target_mass[lane] = incoming[lane] * on_target * target_weight[lane];
        }
        const Vec<T> class_mass = line.read(incoming) * on_each;
        const Vec<T> mass = line.read(target_mass) + class_mass * static_cast<T>(all_weights);
        const T* saved = normalizers.data<T>() + first;
        const LogSumExp<T> normalizer{line.read(saved), line.read(saved + problem.positions)};
        const auto gradient = [&](Vec<T> logit, Vec<T> wanted) {
          return exp_below_peak(normalizer.log_probability(logit)) * mass - wanted;
        };
        S* to = start(out);
        line.each([&](auto at) {
          at.store(to, gradient(at.load(logits), weights ? class_mass * at.load_along(weights) : class_mass));
        });
        // Worked out again, since a probability near 1 that has been rounded to bfloat16 would cancel to nothing.
        const Vec<T> of_target =
            gradient(line.read(target_logit), class_mass * line.read(target_weight)) - line.read(target_mass);
        for (int lane = 0; lane < line.width; ++lane) {
          if (problem.counts(first + lane)) to[problem.target_offset(first + lane, lane)] = S(of_target[lane]);
        }
      });
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(cross_entropy);
RUSHLIGHT_KERNEL(cross_entropy_backward);

}  // namespace rushlight
