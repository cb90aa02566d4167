// How a convolution is cut up, and how the pieces lie in scratch.
//
// A convolution reads a *source* at several *taps* for each *position* of its *target*. Positions are cut into tiles.
// The part of the source that a tile reads is copied once, with its padding, into a *patch*. There the element for a
// position and a tap lies at the sum of an offset for each, so two short tables stand in for the matrix of im2col.
// The target's channels lie across the lanes of vectors, in *panels*.
//
// There are always three axes. With fewer spatial dimensions the batch serves as the first, and has one tap.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/convolution_axis.h"
#include "kernels/copy_matrix.h"
#include "kernels/gemm.h"
#include "kernels/images.h"

namespace rushlight::convolution {

// A tile of one image.
struct Box {
  int64_t image;
  Range z, y, x;

  int64_t positions() const { return z.size() * y.size() * x.size(); }
};

// A place in the patch, and the place in a panel's sums that it adds to.
struct Row {
  int32_t in_patch, in_sums;
};

// The target's channel in the first lane, as a group and a channel within it, and how many lanes are in use.
struct Panel {
  int64_t group, channel, lanes;
};

// Where channels lie in an array.
struct ChannelStrides {
  int64_t group, channel;
};

template <class T>
struct Layout {
  Images<T> source, target, weight;
  Axis z, y, x;
  int64_t groups, source_channels, target_channels;  // Channels in each group.

  // Groups too narrow to fill a vector, as in a depthwise convolution, take a lane each. Then a *bundle* is a vector
  // of groups, and each element of the patch a vector too. Otherwise a bundle is one group.
  bool across_groups;
  int64_t bundles, panels, width, element;  // Panels in each bundle; lanes of a panel, and of an element of the patch.

  int64_t channel_pitch = 0;

  Layout(const Ints& stride, const Ints& padding, const Ints& dilation, int64_t groups, bool transposed,
         const Array& from, const Array& weights, const Array& to)
      : source(stacked(from, stride.size)),
        target(stacked(to, stride.size)),
        weight(weights, stride.size),
        z(stride.size == 3 ? Axis(weight.depth, stride[0], padding[0], dilation[0], target.depth, transposed)
                           : Axis(1, 1, 0, 1, target.depth, transposed)),
        y(Axis::of(&Pair::y, weight.size, stride, padding, dilation, target.size, transposed)),
        x(Axis::of(&Pair::x, weight.size, stride, padding, dilation, target.size, transposed)),
        groups(groups),
        source_channels(source.channels / groups),
        target_channels(target.channels / groups),
        across_groups(target_channels < std::min<int64_t>(groups, kLanes<T>)),
        bundles(across_groups ? ceil_div(groups, kLanes<T>) : groups),
        panels(across_groups ? target_channels : ceil_div(target_channels, kTileCols<T>)),
        width(round_up(ceil_div(target_channels, panels), kLanes<T>)),
        element(across_groups ? kLanes<T> : 1) {}

  static Images<T> stacked(const Array& array, int spatial_dims) {
    Images<T> images(array, spatial_dims);
    if (spatial_dims < 3) {
      std::swap(images.count, images.depth);
      std::swap(images.image_stride, images.plane_stride);
    }
    return images;
  }

  int64_t taps() const { return z.taps * y.taps * x.taps; }
  int64_t phases() const { return z.spread * y.spread * x.spread; }
  int64_t positions() const { return target.count * z.positions * y.positions * x.positions; }

  // Tiles

  // Makes tiles of at most `most` positions, several rows high so that neighbouring rows share their patch.
  void cut(int64_t most) {
    constexpr int64_t kLeastRows = 4, kLine = 64 / sizeof(T);
    x.cut(most / std::min(y.positions, kLeastRows));
    y.cut(most / x.tile);
    z.cut(most / (y.tile * x.tile));
    // An odd number of lines sends successive channels to different sets of the cache.
    channel_pitch = (ceil_div(z.patch * y.patch * x.patch * element, kLine) | 1) * kLine;
  }

  // About how many elements of the patch, and of the panels, one position needs.
  int64_t footprint(int64_t channel_count, int64_t panel_count) const {
    const int64_t fresh = z.taps * std::min(y.step, y.taps) * std::min(x.step, x.taps);
    return channel_count * element * fresh + panel_count * width * phases();
  }

  int64_t tiles() const { return target.count * z.tiles() * y.tiles() * x.tiles(); }
  int64_t tile_positions() const { return z.tile * y.tile * x.tile; }

  Box tile(int64_t index) const {
    const int64_t row = index / x.tiles(), plane = row / y.tiles();
    return {plane / z.tiles(), z.nth_tile(plane), y.nth_tile(row), x.nth_tile(index)};
  }

  // Patches

  int64_t patch_offset(int64_t plane, int64_t row, int64_t column) const {
    return ((plane * y.patch + row) * x.patch + column) * element;
  }

  int64_t tap_offset(int64_t tap) const {
    const int64_t row = tap / x.taps;
    return patch_offset(z.tap_offset(row / y.taps), y.tap_offset(row % y.taps), x.tap_offset(tap % x.taps));
  }

  // The sums of a tile lie as the target's pixels do, a panel's width apart.
  int64_t sums_offset(const Box& tile, int64_t plane, int64_t row, int64_t column) const {
    return ((plane * tile.y.size() * y.spread + row) * tile.x.size() * x.spread + column) * width;
  }

  int64_t phase_offset(const Box& tile, int64_t phase) const {
    return sums_offset(tile, phase / x.spread / y.spread, phase / x.spread % y.spread, phase % x.spread);
  }

  // Visits the positions of a tile in order.
  template <class Visit>
  void for_each_position(const Box& tile, const Visit& visit) const {
    for (int64_t plane = 0; plane < tile.z.size(); ++plane) {
      for (int64_t row = 0; row < tile.y.size(); ++row) {
        const int64_t in_patch = patch_offset(z.position_offset(plane), y.position_offset(row), 0);
        const int64_t in_sums = sums_offset(tile, plane * z.spread, row * y.spread, 0);
        for (int64_t column = 0; column < tile.x.size(); ++column) {
          visit(Row{static_cast<int32_t>(in_patch + x.position_offset(column) * element),
                    static_cast<int32_t>(in_sums + column * x.spread * width)});
        }
      }
    }
  }

  // Zeroes what `fill_patch` leaves alone, which is the same for all channels.
  void clear_patch(const Box& tile, int64_t bundle, int64_t channel_count, T* patch) const {
    if (z.reads_padding(tile.z, source.depth) || y.reads_padding(tile.y, source.size.y) ||
        x.reads_padding(tile.x, source.size.x) || (across_groups && panel(bundle, 0).lanes < width)) {
      std::fill_n(patch, channel_count * channel_pitch, T{0});
    }
  }

  void fill_patch(const Box& tile, int64_t bundle, Range channels, T* patch) const {
    const Panel first = panel(bundle, 0);
    const T* const start = source.at(tile.image, first.group * source_channels + channels.begin);
    z.for_each_run(tile.z.begin, source.depth, [&](Axis::Run planes) {
      y.for_each_run(tile.y.begin, source.size.y, [&](Axis::Run rows) {
        x.for_each_run(tile.x.begin, source.size.x, [&](Axis::Run columns) {
          const int64_t step = columns.step * source.stride.x;
          Pair size{rows.count, columns.count};
          if (size.x == x.patch && rows.step * source.stride.y == size.x * step) size = {1, size.area()};
          for (int64_t plane = 0; plane < planes.count; ++plane) {
            for (int64_t row = 0; row < size.y; ++row) {
              const T* from = start + (planes.in_source + plane * planes.step) * source.plane_stride +
                              (rows.in_source + row * rows.step) * source.stride.y +
                              columns.in_source * source.stride.x;
              fill_row({from, channels.size(), size.x, source.channel_stride, step}, first.lanes,
                       patch + patch_offset(planes.in_patch + plane, rows.in_patch + row, columns.in_patch));
            }
          }
        });
      });
    });
  }

  // `from` has a row for each channel of the bundle's first group.
  void fill_row(Matrix<const T> from, int64_t lanes, T* to) const {
    if (!across_groups) return copy_matrix<T>(from, {to, from.rows, from.cols, channel_pitch, 1});
    for (int64_t i = 0; i < from.rows; ++i) {
      copy_matrix<T>({&from(i, 0), lanes, from.cols, source_channels * from.row_stride, from.col_stride},
                     {to + i * channel_pitch, lanes, from.cols, 1, element});
    }
  }

  // Panels

  Panel panel(int64_t bundle, int64_t index) const {
    if (across_groups) return {bundle * width, index, nth_block(bundle, width, groups).size()};
    return {bundle, index * width, nth_block(index, width, target_channels).size()};
  }

  // A row for each of `count` places that lie `stride` apart in an array, and a column for each lane of the panel.
  Matrix<T> lanes_of(const Panel& panel, T* data, ChannelStrides strides, int64_t count, int64_t stride) const {
    return {data + panel.group * strides.group + panel.channel * strides.channel, count, panel.lanes, stride,
            across_groups ? strides.group : strides.channel};
  }

  // Calls copy(in the target, in `packed`) on matrices that together pair up a tile of one panel.
  template <class Copy>
  void pair_with_target(const Box& tile, const Panel& panel, T* packed, const Copy& copy) const {
    const Pair corner{tile.y.begin * y.spread, tile.x.begin * x.spread};
    const Pair room{tile.y.size() * y.spread, tile.x.size() * x.spread};
    Pair size{std::min(room.y, target.size.y - corner.y), std::min(room.x, target.size.x - corner.x)};
    if (size.x == room.x && target.stride.y == size.x * target.stride.x) size = {1, size.area()};
    const ChannelStrides strides{target_channels * target.channel_stride, target.channel_stride};
    const Range planes{tile.z.begin * z.spread, std::min(tile.z.end * z.spread, target.depth)};
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
      for (int64_t row = 0; row < size.y; ++row) {
        T* start = target.at(tile.image, 0, corner.y + row, corner.x) + plane * target.plane_stride;
        copy(lanes_of(panel, start, strides, size.x, target.stride.x),
             Matrix<T>{packed + sums_offset(tile, plane - planes.begin, row, 0), size.x, panel.lanes, width, 1});
      }
    }
  }

  // The same for the weights of a panel, which are packed by source channel and then by the taps that are listed.
  template <class Copy>
  void pair_with_weight(const Panel& panel, Range channels, const int32_t* listed, int64_t count, T* packed,
                        const Copy& copy) const {
    // The weight of a transposed convolution has the source's channels first.
    const int64_t source_stride = x.transposed ? weight.image_stride : weight.channel_stride;
    const ChannelStrides strides{weight.count / groups * weight.image_stride,
                                 x.transposed ? weight.channel_stride : weight.image_stride};
    T* const start = weight.data + channels.begin * source_stride;
    const auto pair = [&](int64_t offset, int64_t rows, int64_t stride, int64_t first, int64_t every) {
      copy(lanes_of(panel, start + offset, strides, rows, stride),
           Matrix<T>{packed + first * width, rows, panel.lanes, every * width, 1});
    };
    const bool taps_adjoin = count == taps() && weight.stride.x == 1 && (y.taps == 1 || weight.stride.y == x.taps) &&
                             (z.taps == 1 || weight.plane_stride == y.taps * x.taps);
    if (taps_adjoin && source_stride == count) return pair(0, channels.size() * count, 1, 0, 1);
    if (taps_adjoin && count >= kLanes<T>) {
      for (int64_t i = 0; i < channels.size(); ++i) pair(i * source_stride, count, 1, i * count, 1);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = listed[i] / x.taps, column = listed[i] % x.taps;
      const int64_t offset =
          row / y.taps * weight.plane_stride + row % y.taps * weight.stride.y + column * weight.stride.x;
      pair(offset, channels.size(), source_stride, i, count);
    }
  }
};

}  // namespace rushlight::convolution
