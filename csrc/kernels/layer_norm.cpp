// Layer and RMS normalisation of contiguous arrays.
#include "kernels/bind.h"
#include "kernels/moments.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

// Normalises rows of `length` elements.
void layer_norm(int64_t length, double eps, bool centered, const Array& x, const Array& weight, const Array& bias,
                const Array& out) {
  with_stored_type(x.dtype, [&]<class S>(S) {
    using T = Wide<S>;
    const auto rows = [&](int64_t begin, int64_t end) RUSHLIGHT_FLATTEN {
      const Row<T> row{length};
      const S *scale = weight.data<S>(), *shift = bias.data<S>();
      for (int64_t r = begin; r < end; ++r) {
        const S* from = x.data<S>() + r * length;
        S* to = out.data<S>() + r * length;
        const auto moments = Moments<T>::of(row, from, centered);
        const Vec<T> inverse = inverse_deviation(moments.variance, eps);
        row.each([&](auto at) {
          const Vec<T> normal = (at.load(from) - moments.mean) * inverse;
          at.store(to, normal * (scale ? at.load(scale) : splat<T>(1)) + (shift ? at.load(shift) : Vec<T>{}));
        });
      }
    };
    parallel_ranges(x.numel() / length, kLineTaskElements / length, rows);
  });
}

// Each of `tasks` ranges of rows sums its own gradients of the weight and the bias: the first into the results, and
// the others into scratch.
void layer_norm_backward(int64_t tasks, double eps, bool centered, const Array& grad, const Array& x,
                         const Array& weight, const Array& grad_x, const Array& grad_weight, const Array& grad_bias,
                         Scratch scratch) {
  with_stored_type(x.dtype, [&]<class S>(S) {
    using T = Wide<S>;
    const int64_t length = grad_weight.numel(), rows = x.numel() / length;
    T* const partial = scratch.take<T>(2 * length * (tasks - 1));
    const auto weight_sums = [&](int64_t task) {
      return task ? partial + 2 * length * (task - 1) : grad_weight.data<T>();
    };
    const auto bias_sums = [&](int64_t task) { return task ? weight_sums(task) + length : grad_bias.data<T>(); };

    parallel_tasks(tasks, INT32_MAX, [&](int64_t task, int) RUSHLIGHT_FLATTEN {
      const Row<T> row{length};
      const S* scale = weight.data<S>();
      const T n = static_cast<T>(length);
      T *weight_sum = weight_sums(task), *bias_sum = bias_sums(task);
      std::fill_n(weight_sum, length, 0);
      std::fill_n(bias_sum, length, 0);
      for (int64_t r = rows * task / tasks, end = rows * (task + 1) / tasks; r < end; ++r) {
        const S *from = x.data<S>() + r * length, *incoming = grad.data<S>() + r * length;
        S* to = grad_x.data<S>() + r * length;
        const auto moments = Moments<T>::of(row, from, centered);
        const auto deviation = [&](auto at) { return at.load(from) - moments.mean; };
        const auto scaled = [&](auto at) { return scale ? at.load(incoming) * at.load(scale) : at.load(incoming); };
        const Vec<T> inverse = inverse_deviation(moments.variance, eps);
        const Vec<T> level = centered ? row.sum(scaled) / n : Vec<T>{};
        const Vec<T> slope = row.sum([&](auto at) { return scaled(at) * deviation(at); }) / n * inverse;
        row.each([&](auto at) {
          const Vec<T> normal = deviation(at) * inverse, g = at.load(incoming);
          at.store(to, (scaled(at) - level - normal * slope) * inverse);
          at.store(weight_sum, at.load(weight_sum) + g * normal);
          at.store(bias_sum, at.load(bias_sum) + g);
        });
      }
    });
    for (int64_t task = 1; task < tasks; ++task) {
      const T *weight_sum = weight_sums(task), *bias_sum = bias_sums(task);
      for (int64_t i = 0; i < length; ++i) grad_weight.data<T>()[i] += weight_sum[i];
      for (int64_t i = 0; i < length; ++i) grad_bias.data<T>()[i] += bias_sum[i];
    }
  });
}

}  // namespace

RUSHLIGHT_KERNEL(layer_norm);
RUSHLIGHT_KERNEL(layer_norm_backward);

}  // namespace rushlight
