// How a convolution is cut up, and how the pieces lie in scratch.
//
// A convolution reads a *source* at several *taps* for each *position* of its *target*. Positions are cut into tiles.
// The part of the source that a tile reads is copied once, with its padding, into a *patch*. There the element for a
// position and a tap lies at the sum of an offset for each, so two short tables stand in for the matrix of im2col.
// The target's channels lie across the lanes of vectors, in *panels*.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/convolution_axis.h"
#include "kernels/copy_matrix.h"
#include "kernels/gemm.h"
#include "kernels/images.h"

namespace rushlight::convolution {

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
  Axis y, x;
  int64_t groups, source_channels, target_channels;  // Channels in each group.

  // Groups too narrow to fill a vector, as in a depthwise convolution, take a lane each. Then a *bundle* is a vector
  // of groups, and each element of the patch a vector too. Otherwise a bundle is one group.
  bool across_groups;
  int64_t bundles, panels, width, element;  // Panels in each bundle; lanes of a panel, and of an element of the patch.

  int64_t tile_images = 0, channel_pitch = 0;

  Layout(const Ints& stride, const Ints& padding, const Ints& dilation, int64_t groups, bool transposed,
         const Array& from, const Array& weights, const Array& to)
      : source(from, stride.size),
        target(to, stride.size),
        weight(weights, stride.size),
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

  int64_t taps() const { return weight.size.area(); }
  int64_t phases() const { return y.spread * x.spread; }
  int64_t positions() const { return target.count * y.positions * x.positions; }

  // Tiles

  // Makes tiles of at most `most` positions, several rows high so that neighbouring rows share their patch.
  void cut(int64_t most) {
    constexpr int64_t kLeastRows = 4, kLine = 64 / sizeof(T);
    x.cut(most / std::min(y.positions, kLeastRows));
    y.cut(most / x.tile);
    tile_images = equal_share(target.count, most / (y.tile * x.tile));
    // An odd number of lines sends successive channels to different sets of the cache.
    channel_pitch = (ceil_div(tile_images * y.patch * x.patch * element, kLine) | 1) * kLine;
  }

  // About how many elements of the patch, and of the panels, one position needs.
  int64_t footprint(int64_t channel_count, int64_t panel_count) const {
    const int64_t fresh = std::min(y.step, y.taps) * std::min(x.step, x.taps);
    return channel_count * element * fresh + panel_count * width * phases();
  }

  int64_t tiles() const { return ceil_div(target.count, tile_images) * y.tiles() * x.tiles(); }
  int64_t tile_positions() const { return tile_images * y.tile * x.tile; }

  Tile tile(int64_t index) const {
    return {nth_block(index / x.tiles() / y.tiles(), tile_images, target.count),
            nth_block(index / x.tiles() % y.tiles(), y.tile, y.positions),
            nth_block(index % x.tiles(), x.tile, x.positions)};
  }

  // Patches

  int64_t patch_offset(int64_t image, int64_t row, int64_t column) const {
    return ((image * y.patch + row) * x.patch + column) * element;
  }

  int64_t tap_offset(int64_t tap) const {
    return patch_offset(0, y.tap_offset(tap / x.taps), x.tap_offset(tap % x.taps));
  }

  // Visits the positions of a tile in order. Their sums lie as the target's pixels do, a panel's width apart.
  template <class Visit>
  void for_each_position(const Tile& tile, const Visit& visit) const {
    const int64_t row_pitch = tile.x.size() * phases() * width;
    for (int64_t image = 0; image < tile.images.size(); ++image) {
      for (int64_t row = 0; row < tile.y.size(); ++row) {
        for (int64_t column = 0; column < tile.x.size(); ++column) {
          visit(Row{static_cast<int32_t>(patch_offset(image, y.position_offset(row), x.position_offset(column))),
                    static_cast<int32_t>((image * tile.y.size() + row) * row_pitch + column * x.spread * width)});
        }
      }
    }
  }

  // Zeroes what `fill_patch` leaves alone, which is the same for all channels.
  void clear_patch(const Tile& tile, int64_t bundle, int64_t channel_count, T* patch) const {
    if (y.reads_padding(tile.y.begin, source.size.y) || x.reads_padding(tile.x.begin, source.size.x) ||
        (across_groups && panel(bundle, 0).lanes < width)) {
      std::fill_n(patch, channel_count * channel_pitch, T{0});
    }
  }

  void fill_patch(const Tile& tile, int64_t bundle, Range channels, T* patch) const {
    const Panel first = panel(bundle, 0);
    const int64_t group_stride = source_channels * source.channel_stride;
    y.for_each_run(tile.y.begin, source.size.y, [&](Axis::Run rows) {
      x.for_each_run(tile.x.begin, source.size.x, [&](Axis::Run columns) {
        const int64_t step = columns.step * source.stride.x;
        Pair size{rows.count, columns.count};
        if (size.x == x.patch && rows.step * source.stride.y == size.x * step) size = {1, size.area()};
        for (int64_t image = 0; image < tile.images.size(); ++image) {
          for (int64_t row = 0; row < size.y; ++row) {
            const T* from = source.at(tile.images.begin + image, first.group * source_channels + channels.begin,
                                      rows.in_source + row * rows.step, columns.in_source);
            T* to = patch + patch_offset(image, rows.in_patch + row, columns.in_patch);
            if (!across_groups) {
              copy_matrix<T>({from, channels.size(), size.x, source.channel_stride, step},
                             {to, channels.size(), size.x, channel_pitch, 1});
              continue;
            }
            for (int64_t i = 0; i < channels.size(); ++i) {
              copy_matrix<T>({from + i * source.channel_stride, first.lanes, size.x, group_stride, step},
                             {to + i * channel_pitch, first.lanes, size.x, 1, element});
            }
          }
        }
      });
    });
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
  void pair_with_target(const Tile& tile, const Panel& panel, T* packed, const Copy& copy) const {
    const Pair corner{tile.y.begin * y.spread, tile.x.begin * x.spread};
    const Pair room{tile.y.size() * y.spread, tile.x.size() * x.spread};
    Pair size{std::min(room.y, target.size.y - corner.y), std::min(room.x, target.size.x - corner.x)};
    if (size.x == room.x && target.stride.y == size.x * target.stride.x) size = {1, size.area()};
    const ChannelStrides strides{target_channels * target.channel_stride, target.channel_stride};
    for (int64_t image = 0; image < tile.images.size(); ++image) {
      for (int64_t row = 0; row < size.y; ++row) {
        T* start = target.at(tile.images.begin + image, 0, corner.y + row, corner.x);
        copy(lanes_of(panel, start, strides, size.x, target.stride.x),
             Matrix<T>{packed + (image * room.y + row) * room.x * width, size.x, panel.lanes, width, 1});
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
    const bool taps_adjoin = count == taps() && weight.stride.x == 1 && (y.taps == 1 || weight.stride.y == x.taps);
    if (taps_adjoin && source_stride == count) return pair(0, channels.size() * count, 1, 0, 1);
    if (taps_adjoin && count >= kLanes<T>) {
      for (int64_t i = 0; i < channels.size(); ++i) pair(i * source_stride, count, 1, i * count, 1);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = listed[i] / x.taps * weight.stride.y + listed[i] % x.taps * weight.stride.x;
      pair(offset, channels.size(), source_stride, i, count);
    }
  }
};

}  // namespace rushlight::convolution
