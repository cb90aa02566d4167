// What convolution and pooling share: batches of images, and the part of a sliding window that lies inside one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/array.h"

namespace rushlight {

// A pair of values, for the rows and for the columns. Given one value, there is just one row.
struct Pair {
  int64_t y, x;

  static Pair of(const Ints& values, int64_t for_one_row) {
    return {values.size == 2 ? values[0] : for_one_row, values[values.size - 1]};
  }

  int64_t area() const { return y * x; }
};

// An array as (image, channel, row, column). It may lack the first dimension, or with one spatial dimension the third.
template <class T>
struct Images {
  T* data;
  int64_t count = 1, channels, image_stride = 0, channel_stride;
  Pair size{1, 1}, stride{0, 0};

  Images(const Array& array, int spatial_dims) : data(array.data<T>()) {
    int d = array.ndim - 1;
    const auto read = [&](int64_t& to_size, int64_t& to_stride) {
      to_size = array.shape[d];
      to_stride = array.strides[d--];
    };
    read(size.x, stride.x);
    if (spatial_dims == 2) read(size.y, stride.y);
    read(channels, channel_stride);
    if (d == 0) read(count, image_stride);
  }

  T* at(int64_t image, int64_t channel, int64_t y = 0, int64_t x = 0) const {
    return data + image * image_stride + channel * channel_stride + y * stride.y + x * stride.x;
  }
};

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// Those i in [0, count) for which 0 <= start + i * step < limit.
inline Range steps_inside(int64_t start, int64_t step, int64_t count, int64_t limit) {
  const auto steps_to = [&](int64_t place) {
    return place <= start ? 0 : std::min(ceil_div(place - start, step), count);
  };
  return {steps_to(0), steps_to(limit)};
}

}  // namespace rushlight
