// Group normalisation of contiguous arrays. A task takes whole groups, so that its later passes find them in the cache.
#include "kernels/bind.h"
#include "kernels/moments.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

// The adjacent channels of one sample that share their statistics.
template <class T>
struct Group {
  int64_t channels, area;
  int64_t first_plane, first_channel;  // The first counts the channels of all samples.

  T* plane(const Array& array, int64_t c = 0) const { return array.data<T>() + (first_plane + c) * area; }
  Moments<T> moments(const Array& x) const { return Moments<T>::of(Row<T>{channels * area}, plane(x)); }

  T parameter(const Array& array, int64_t c, T absent) const {
    return array ? array.data<T>()[first_channel + c] : absent;
  }
};

template <class Body>
void for_each_group(int64_t groups, const Array& x, Body body) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const int64_t count = x.shape[0] * groups, channels = x.shape[1] / groups, size = x.numel() / count;
    parallel_ranges(count, kLineTaskElements / size, [&](int64_t begin, int64_t end) RUSHLIGHT_FLATTEN {
      for (int64_t i = begin; i < end; ++i) {
        body(Group<T>{channels, size / channels, i * channels, i % groups * channels});
      }
    });
  });
}

void group_norm(int64_t groups, double eps, const Array& x, const Array& weight, const Array& bias, const Array& out) {
  for_each_group(groups, x, [&]<class T>(Group<T> group) {
    const Moments<T> moments = group.moments(x);
    const Vec<T> inverse = inverse_deviation(moments.variance, eps);
    for (int64_t c = 0; c < group.channels; ++c) {
      const Vec<T> scale = inverse * group.parameter(weight, c, 1), shift = splat(group.parameter(bias, c, 0));
      const T* from = group.plane(x, c);
      T* to = group.plane(out, c);
      Row<T>{group.area}.each([&](auto at) { at.store(to, (at.load(from) - moments.mean) * scale + shift); });
    }
  });
}

// The gradients of the weight and the bias are each sample's own.
void group_norm_backward(int64_t groups, double eps, const Array& grad, const Array& x, const Array& weight,
                         const Array& grad_x, const Array& grad_weight, const Array& grad_bias) {
  for_each_group(groups, x, [&]<class T>(Group<T> group) {
    const Row<T> row{group.area};
    const Moments<T> moments = group.moments(x);
    const Vec<T> inverse = inverse_deviation(moments.variance, eps);
    double weighted_sum = 0, weighted_moment = 0;
    for (int64_t c = 0; c < group.channels; ++c) {
      const T *from = group.plane(x, c), *incoming = group.plane(grad, c);
      const T sum = row.sum([&](auto at) { return at.load(incoming); })[0];
      const T moment = row.sum([&](auto at) { return at.load(incoming) * (at.load(from) - moments.mean); })[0];
      grad_bias.data<T>()[group.first_plane + c] = sum;
      grad_weight.data<T>()[group.first_plane + c] = moment * inverse[0];
      weighted_sum += sum * group.parameter(weight, c, 1);
      weighted_moment += moment * group.parameter(weight, c, 1);
    }
    const double count = static_cast<double>(group.channels * group.area);
    const Vec<T> level = splat(static_cast<T>(weighted_sum / count));
    const Vec<T> slope = static_cast<T>(weighted_moment / count) * inverse * inverse;
    for (int64_t c = 0; c < group.channels; ++c) {
      const T *from = group.plane(x, c), *incoming = group.plane(grad, c), scale = group.parameter(weight, c, 1);
      T* to = group.plane(grad_x, c);
      row.each([&](auto at) {
        at.store(to, (at.load(incoming) * scale - level - (at.load(from) - moments.mean) * slope) * inverse);
      });
    }
  });
}

}  // namespace

RUSHLIGHT_KERNEL(group_norm);
RUSHLIGHT_KERNEL(group_norm_backward);

}  // namespace rushlight
