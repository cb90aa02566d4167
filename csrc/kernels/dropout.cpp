// Dropout, which is its own gradient.
#include "kernels/bind.h"
#include "kernels/parallel.h"
#include "kernels/philox.h"

namespace rushlight {
namespace {

constexpr int64_t kTaskElements = 1 << 14, kBufferElements = 16 * kPhiloxBlock;

// Calls body(i, element) for the `count` elements from index `first` on, in row-major order.
template <class T, class Body>
void walk(const Array& array, int64_t first, int64_t count, Body body) {
  const int last = array.ndim - 1;
  const int64_t width = array.shape[last], step = array.strides[last];
  for (int64_t i = 0; i < count;) {
    T* element = array.data<T>();
    for (int64_t d = last, rest = first + i; d >= 0; rest /= array.shape[d--]) {
      element += rest % array.shape[d] * array.strides[d];
    }
    const int64_t run = std::min(count - i, width - (first + i) % width);
    for (int64_t k = 0; k < run; ++k) body(i + k, element[k * step]);
    i += run;
  }
}

// `out` may be `x`.
void dropout(bool contiguous, const Array& x, uint64_t key, double p, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const Dropout<T> mask(key, p);
    parallel_ranges(x.numel(), kTaskElements, [&](int64_t begin, int64_t end) {
      if (contiguous) return mask.apply(begin, end - begin, x.data<T>() + begin, out.data<T>() + begin);
      T buffer[kBufferElements];
      for (int64_t first = begin; first < end; first += kBufferElements) {
        const int64_t count = std::min(kBufferElements, end - first);
        walk<T>(x, first, count, [&](int64_t i, T& element) { buffer[i] = element; });
        mask.apply(first, count, buffer, buffer);
        walk<T>(out, first, count, [&](int64_t i, T& element) { element = buffer[i]; });
      }
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(dropout);

}  // namespace rushlight
