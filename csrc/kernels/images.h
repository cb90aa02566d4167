// What convolution and pooling share: batches of images, and the part of a sliding window that lies inside one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/array.h"

namespace rushlight {

// A pair of values, for the rows and for the columns. Given one value, there is just one row; given three, the
// first is left out.
struct Pair {
  int64_t y, x;

  static Pair of(const Ints& values, int64_t for_one_row) {
    return {values.size > 1 ? values[values.size - 2] : for_one_row, values[values.size - 1]};
  }

  int64_t area() const { return y * x; }
};

// An array as (image, channel, row, column). It may lack the first dimension, or with one spatial dimension the third.
// With three, each image is a stack of `depth` planes.
template <class T>
struct Images {
  T* data;
  int64_t count = 1, channels, image_stride = 0, channel_stride;
  int64_t depth = 1, plane_stride = 0;
  Pair size{1, 1}, stride{0, 0};

  Images(const Array& array, int spatial_dims) : data(array.data<T>()) {
    int d = array.ndim - 1;
    const auto read = [&](int64_t& to_size, int64_t& to_stride) {
      to_size = array.shape[d];
      to_stride = array.strides[d--];
    };
    read(size.x, stride.x);
    if (spatial_dims > 1) read(size.y, stride.y);
    if (spatial_dims > 2) read(depth, plane_stride);
    read(channels, channel_stride);
    if (d == 0) read(count, image_stride);
  }

  // With images and channels exchanged. That makes the filters of a weight its channels.
  Images transposed() const {
    Images other = *this;
    std::swap(other.count, other.channels);
    std::swap(other.image_stride, other.channel_stride);
    return other;
  }

  // The plane at `z` of each image. Beyond the stack it has no pixels.
  Images planes(int64_t z) const {
    Images other = *this;
    if (z < 0 || z >= depth) {
      other.size = {0, 0};
    } else {
      other.data += z * plane_stride;
    }
    return other;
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

// The size of the equal blocks, each at most `most` but at least 1, that cover `size`.
constexpr int64_t equal_share(int64_t size, int64_t most) {
  return ceil_div(size, ceil_div(size, std::max<int64_t>(most, 1)));
}

constexpr Range nth_block(int64_t index, int64_t block, int64_t size) {
  return {index * block, std::min((index + 1) * block, size)};
}

struct Tile {
  Range images, y, x;

  int64_t positions() const { return images.size() * y.size() * x.size(); }
};

// Cuts the positions of a batch into tiles of at most `most`. They are `least_rows` high if they can be, so that
// neighbouring rows share what they read.
struct Tiling {
  int64_t batch = 0, images = 0;
  Pair extent{}, size{};

  Tiling() = default;
  Tiling(int64_t batch, Pair extent, int64_t most, int64_t least_rows) : batch(batch), extent(extent) {
    size.x = equal_share(extent.x, most / std::min(extent.y, least_rows));
    size.y = equal_share(extent.y, most / size.x);
    images = equal_share(batch, most / size.area());
  }

  Pair grid() const { return {ceil_div(extent.y, size.y), ceil_div(extent.x, size.x)}; }
  int64_t count() const { return ceil_div(batch, images) * grid().area(); }
  int64_t positions() const { return images * size.area(); }

  Tile operator[](int64_t index) const {
    const Pair tiles = grid();
    return {nth_block(index / tiles.area(), images, batch), nth_block(index / tiles.x % tiles.y, size.y, extent.y),
            nth_block(index % tiles.x, size.x, extent.x)};
  }
};

}  // namespace rushlight
