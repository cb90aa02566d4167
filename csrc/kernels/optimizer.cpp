// Optimizer updates, each one pass over a parameter and its state. All arrays are dense and laid out alike.
#include <array>
#include <cmath>

#include "kernels/bfloat16.h"
#include "kernels/bind.h"
#include "kernels/parallel.h"
#include "kernels/simd.h"
#include "kernels/vector_math.h"

namespace rushlight {
namespace {

constexpr int64_t kGrain = 16384;

// Calls rule(gradient, values) for each vector, where `values` holds the targets' elements, and writes them back.
template <class S, size_t kCount, class Rule>
void update_each(const Array& grad, const std::array<const Array*, kCount>& targets, const Rule& shared_rule) {
  using T = Wide<S>;
  parallel_ranges(grad.numel(), kGrain, [&](int64_t begin, int64_t end) {
    // Local copies stay in registers; the stores below could alias anything else.
    const Rule rule = shared_rule;
    const S* gradients = grad.data<S>();
    S* data[kCount];
    for (size_t k = 0; k < kCount; ++k) data[k] = targets[k]->template data<S>();

    Vec<T> values[kCount];
    int64_t i = begin;
    for (; i + kLanes<T> <= end; i += kLanes<T>) {
      for (size_t k = 0; k < kCount; ++k) values[k] = load_wide(data[k] + i);
      rule(load_wide(gradients + i), values);
      for (size_t k = 0; k < kCount; ++k) store_rounded(data[k] + i, values[k]);
    }
    if (i == end) return;
    for (size_t k = 0; k < kCount; ++k) values[k] = load_wide(data[k] + i, end - i);
    rule(load_wide(gradients + i, end - i), values);
    for (size_t k = 0; k < kCount; ++k) store_rounded(data[k] + i, values[k], end - i);
  });
}

// The gradient of what is minimised: the loss or its negative, plus an L2 penalty.
template <class T>
struct Objective {
  T sign, decay;

  Objective(bool maximize, double weight_decay) : sign(maximize ? -1 : 1), decay(static_cast<T>(weight_decay)) {}

  RUSHLIGHT_INLINE Vec<T> gradient(Vec<T> grad, Vec<T> parameter) const {
    // No decay must leave the gradient alone even where the parameter is infinite.
    return decay == 0 ? grad * sign : grad * sign + parameter * decay;
  }
};

void sgd_update(bool maximize, const Array& grad, double lr, double weight_decay, const Array& parameter) {
  with_stored_type(grad.dtype, [&]<class S>(S) {
    using T = Wide<S>;
    const Objective<T> objective(maximize, weight_decay);
    const T rate = static_cast<T>(lr);
    update_each<S>(grad, std::array{&parameter},
                   [=](Vec<T> g, Vec<T>* values) { values[0] -= objective.gradient(g, values[0]) * rate; });
  });
}

void momentum_update(bool maximize, bool nesterov, const Array& grad, double lr, double weight_decay, double momentum,
                     double dampening, const Array& parameter, const Array& velocity) {
  with_stored_type(grad.dtype, [&]<class S>(S) {
    using T = Wide<S>;
    const Objective<T> objective(maximize, weight_decay);
    const T rate = static_cast<T>(lr), kept = static_cast<T>(momentum), added = static_cast<T>(1 - dampening);
    update_each<S>(grad, std::array{&parameter, &velocity}, [=](Vec<T> g, Vec<T>* values) {
      auto &weight = values[0], &speed = values[1];
      g = objective.gradient(g, weight);
      speed = speed * kept + g * added;
      weight -= (nesterov ? g + speed * kept : speed) * rate;
    });
  });
}

// The targets are the parameter, the running means of the gradient and of its square, and for AMSGrad the
// latter's maximum.
template <class... Targets>
void adam(bool maximize, bool decoupled, const Array& grad, double lr, double weight_decay, double beta1, double beta2,
          double eps, const Array& step, const Targets&... targets) {
  const double steps = with_float_type(step.dtype, [&]<class T>(T) -> double { return *step.data<T>() += 1; });
  with_stored_type(grad.dtype, [&]<class S>(S) {
    using T = Wide<S>;
    const Objective<T> objective(maximize, decoupled ? 0 : weight_decay);
    const T shrink = static_cast<T>(decoupled ? 1 - lr * weight_decay : 1);
    const T rate = static_cast<T>(lr / (1 - std::pow(beta1, steps)));
    const T unbias = static_cast<T>(1 / std::sqrt(1 - std::pow(beta2, steps)));
    const T added1 = static_cast<T>(1 - beta1), added2 = static_cast<T>(1 - beta2), kept2 = static_cast<T>(beta2);
    const T least = static_cast<T>(eps);
    update_each<S>(grad, std::array{&targets...}, [=](Vec<T> g, Vec<T>* values) {
      auto &weight = values[0], &mean = values[1], &square = values[2], &scale = values[sizeof...(Targets) - 1];
      g = objective.gradient(g, weight);
      mean += (g - mean) * added1;
      square = square * kept2 + g * added2 * g;
      if constexpr (sizeof...(Targets) == 4) scale = scale > square ? scale : square;  // A NaN stays in `square`.
      weight = weight * shrink - mean * rate / (sqrt(scale) * unbias + least);
    });
  });
}

constexpr auto adam_update = adam<Array, Array, Array>;
constexpr auto amsgrad_update = adam<Array, Array, Array, Array>;

RUSHLIGHT_KERNEL(sgd_update);
RUSHLIGHT_KERNEL(momentum_update);
RUSHLIGHT_KERNEL(adam_update);
RUSHLIGHT_KERNEL(amsgrad_update);

}  // namespace
}  // namespace rushlight
