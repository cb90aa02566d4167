// Softmax and its logarithm along one dimension of contiguous arrays. `out` may be an operand.
#include "kernels/bind.h"
#include "kernels/lines.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

// Calls body(line, first, second, out), with the three pointers at the line's start.
template <class Body>
void for_each_line(int64_t dim, const Array& first, const Array& second, const Array& out, Body body) {
  with_float_type(out.dtype, [&]<class T>(T) {
    const Lines<T> lines(out, dim);
    parallel_ranges(lines.groups(), lines.grain(), [&](int64_t begin, int64_t end) {
      lines.visit(begin, end, [&](auto line, int64_t offset, int64_t) {
        body(line, first.data<T>() + offset, second.data<T>() + offset, out.data<T>() + offset);
      });
    });
  });
}

void softmax(int64_t dim, const Array& x, const Array& out) {
  for_each_line(dim, x, x, out, []<class T>(auto line, const T* x, const T*, T* out) {
    const Vec<T> peak = line.largest(x);
    const Vec<T> scale = 1 / line.sum([&](auto at) {
      const Vec<T> power = exp_below_peak<32>(at.load(x) - peak);
      at.store(out, power);
      return power;
    });
    line.each([&](auto at) { at.store(out, at.load(out) * scale); });
  });
}

void log_softmax(int64_t dim, const Array& x, const Array& out) {
  for_each_line(dim, x, x, out, []<class T>(auto line, const T* x, const T*, T* out) {
    const auto normalizer = LogSumExp<T>::of(line, x);
    line.each([&](auto at) { at.store(out, normalizer.log_probability(at.load(x))); });
  });
}

void softmax_backward(int64_t dim, const Array& grad, const Array& y, const Array& out) {
  for_each_line(dim, grad, y, out, []<class T>(auto line, const T* grad, const T* y, T* out) {
    const Vec<T> expected = line.sum([&](auto at) { return at.load(grad) * at.load(y); });
    line.each([&](auto at) { at.store(out, (at.load(grad) - expected) * at.load(y)); });
  });
}

void log_softmax_backward(int64_t dim, const Array& grad, const Array& y, const Array& out) {
  for_each_line(dim, grad, y, out, []<class T>(auto line, const T* grad, const T* y, T* out) {
    const Vec<T> total = line.sum([&](auto at) { return at.load(grad); });
    line.each([&](auto at) { at.store(out, at.load(grad) - exp_below_peak(at.load(y)) * total); });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(softmax);
RUSHLIGHT_KERNEL(log_softmax);
RUSHLIGHT_KERNEL(softmax_backward);
RUSHLIGHT_KERNEL(log_softmax_backward);

}  // namespace rushlight
