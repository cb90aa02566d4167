// Kernels that walk each line in order. Arrays are contiguous, and `x` has lines along the middle of three dimensions.
#include <type_traits>

#include "kernels/bind.h"
#include "kernels/loop_nest.h"

namespace rushlight {
namespace {

constexpr int64_t kStripLines = 128;

// Calls body(width, the offset of the first element, the number of the first line) on strips of adjacent lines. Where
// lines are contiguous, `width` is a constant, so that the body's state stays in registers.
template <class Body>
void for_each_strip(const Array& x, const Body& body) {
  const int64_t length = x.shape[1], inner = x.shape[2], across = ceil_div(inner, kStripLines);
  const int64_t grain = kTaskElements / (length * std::min(inner, kStripLines));
  parallel_ranges(x.shape[0] * across, grain, [&](int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t slab = strip / across, first = strip % across * kStripLines;
      if (inner == 1) {
        body(std::integral_constant<int64_t, 1>{}, slab * length, slab);
      } else {
        body(std::min(kStripLines, inner - first), slab * length * inner + first, slab * inner + first);
      }
    }
  });
}

// `out` may be `x`.
void cumsum(const Array& x, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    for_each_strip(x, [&, length = x.shape[1], inner = x.shape[2]](auto width, int64_t offset, int64_t) {
      const T* from = x.data<T>() + offset;
      T* to = out.data<T>() + offset;
      double totals[kStripLines];
      std::fill_n(totals, int64_t{width}, 0.0);
      for (int64_t i = 0; i < length * inner; i += inner) {
        for (int64_t line = 0; line < width; ++line) to[i + line] = static_cast<T>(totals[line] += from[i + line]);
      }
    });
  });
}

// The first of equals wins, and a NaN beats all but an earlier NaN. `values` may be None.
void locate_extremes(bool largest, const Array& x, const Array& values, const Array& indices) {
  with_float_type(x.dtype, [&]<class T>(T) {
    for_each_strip(x, [&, length = x.shape[1], inner = x.shape[2]](auto width, int64_t offset, int64_t number) {
      const T *from = x.data<T>() + offset, sign = largest ? 1 : -1;
      T best[kStripLines];
      int64_t places[kStripLines];
      for (int64_t line = 0; line < width; ++line) best[line] = sign * from[line], places[line] = 0;
      for (int64_t i = 1; i < length; ++i) {
        for (int64_t line = 0; line < width; ++line) {
          const T value = sign * from[i * inner + line];
          if (!(value <= best[line]) && best[line] == best[line]) [[unlikely]] best[line] = value, places[line] = i;
        }
      }
      for (int64_t line = 0; line < width; ++line) {
        indices.data<int64_t>()[number + line] = places[line];
        if (values) values.data<T>()[number + line] = from[places[line] * inner + line];
      }
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(cumsum);
RUSHLIGHT_KERNEL(locate_extremes);

}  // namespace rushlight
