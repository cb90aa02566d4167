// Reductions that pass over each line more than once. `x` is contiguous, with lines along the middle of its three
// dimensions, and so is `out`.
#include "kernels/bind.h"
#include "kernels/lines.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

// Calls body(line, its first element, its number) on lines of vectors of Lane.
template <class Lane, class T, class Body>
void for_each_line(const Array& x, Body body) {
  const Lines<Lane> lines(x, 1);
  parallel_ranges(lines.groups(), lines.grain(), [&](int64_t begin, int64_t end) {
    lines.visit(begin, end,
                [&](auto line, int64_t offset, int64_t number) { body(line, x.data<T>() + offset, number); });
  });
}

template <class T>
RUSHLIGHT_INLINE Vec<double> load_as_doubles(const T* from, int64_t count) {
  Vec<double> lanes = {};
  if (count == kLanes<double>) {
    for (int lane = 0; lane < kLanes<double>; ++lane) lanes[lane] = from[lane];
  } else {
    for (int lane = 0; lane < count; ++lane) lanes[lane] = from[lane];
  }
  return lanes;
}

// In double, since squares can leave the range of float where their root does not.
void variance(double divisor, bool takes_root, const Array& x, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    for_each_line<double, T>(x, [&](auto line, const T* from, int64_t number) {
      const auto element = [&](auto at) { return load_as_doubles(from + at.offset, at.count); };
      const Vec<double> mean = line.sum(element) / static_cast<double>(line.length);
      const Vec<double> squares = line.sum([&](auto at) { return (element(at) - mean) * (element(at) - mean); });
      const Vec<double> result = takes_root ? sqrt(squares / divisor) : squares / divisor;
      for (int i = 0; i < line.width; ++i) out.data<T>()[number + i] = static_cast<T>(result[i]);
    });
  });
}

void logsumexp(const Array& x, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    for_each_line<T, T>(x, [&](auto line, const T* from, int64_t number) {
      const Vec<T> largest = line.largest(from);
      const Vec<T> peak = abs(largest) == kInfinity<T> ? Vec<T>{} : largest;  // inf - inf would be NaN.
      line.write(out.data<T>() + number, log(line.sum([&](auto at) { return exp(at.load(from) - peak); })) + peak);
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(variance);
RUSHLIGHT_KERNEL(logsumexp);

}  // namespace rushlight
