// Where the windows of a pooling lie, if they all have one size.
#pragma once

#include "kernels/images.h"

namespace rushlight {

inline constexpr Ints kUndilated{2, {1, 1}};

struct Window {
  Pair size, stride, padding, dilation;

  Window(const Ints& size, const Ints& stride, const Ints& padding, const Ints& dilation)
      : size(Pair::of(size, 1)),
        stride(Pair::of(stride, 1)),
        padding(Pair::of(padding, 0)),
        dilation(Pair::of(dilation, 1)) {}

  Pair corner(int64_t y, int64_t x) const { return {y * stride.y - padding.y, x * stride.x - padding.x}; }
  Pair reach() const { return {(size.y - 1) * dilation.y + 1, (size.x - 1) * dilation.x + 1}; }

  // The place of the first element that is not padding. It wins a window of nothing but -inf.
  int64_t first_place_inside(Pair corner) const {
    const auto skipped = [](int64_t start, int64_t by) { return start < 0 ? ceil_div(-start, by) : 0; };
    return skipped(corner.y, dilation.y) * size.x + skipped(corner.x, dilation.x);
  }

  // How many elements an undilated window has in an image of size `limit`, with or without the padding.
  int64_t count(Pair index, Pair limit, bool with_padding) const {
    const Pair start = corner(index.y, index.x), margin = with_padding ? padding : Pair{0, 0};
    return (std::min(start.y + size.y, limit.y + margin.y) - std::max(start.y, -margin.y)) *
           (std::min(start.x + size.x, limit.x + margin.x) - std::max(start.x, -margin.x));
  }
};

}  // namespace rushlight
