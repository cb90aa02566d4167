// Which elements of its source a convolution reads for which of its target, along one dimension.
#pragma once

#include <cstdint>

#include "kernels/images.h"

namespace rushlight::convolution {

// One spatial dimension. At position q, a tap reads source[q * step + shift] for target[q * spread + phase].
// A transposed convolution has a phase for each step of its stride, and so multiplies no inserted zeros.
struct Axis {
  int64_t taps, padding, dilation, step, spread, positions;
  bool transposed;
  int64_t tile = 0, patch = 0;
  bool unfolded = false;  // Whether each tap has a run of its own in the patch, which is smaller if taps are sparse.

  Axis(int64_t taps, int64_t stride, int64_t padding, int64_t dilation, int64_t target_size, bool transposed)
      : taps(taps),
        padding(padding),
        dilation(dilation),
        step(transposed ? 1 : stride),
        spread(transposed ? stride : 1),
        positions(ceil_div(target_size, spread)),
        transposed(transposed) {}

  static Axis of(int64_t Pair::*side, Pair taps, const Ints& stride, const Ints& padding, const Ints& dilation,
                 Pair target_size, bool transposed) {
    return {taps.*side, Pair::of(stride, 1).*side, Pair::of(padding, 0).*side, Pair::of(dilation, 1).*side,
            target_size.*side, transposed};
  }

  int64_t phase(int64_t tap) const { return ((tap * dilation - padding) % spread + spread) % spread; }
  int64_t shift(int64_t tap) const {
    const int64_t place = tap * dilation - padding;
    return transposed ? (phase(tap) - place) / spread : place;
  }
  int64_t least_shift() const { return shift(transposed ? taps - 1 : 0); }
  int64_t most_shift() const { return shift(transposed ? 0 : taps - 1); }

  // How far the reads of `count` positions reach, from the first to the last.
  int64_t extent(int64_t count) const { return (count - 1) * step + most_shift() - least_shift() + 1; }

  void cut(int64_t most) {
    tile = equal_share(positions, most);
    unfolded = tile * taps < extent(tile);
    patch = unfolded ? tile * taps : extent(tile);
  }
  int64_t tiles() const { return ceil_div(positions, tile); }
  Range nth_tile(int64_t index) const { return nth_block(index % tiles(), tile, positions); }
  int64_t taps_of_phase() const { return ceil_div(taps, spread); }

  int64_t position_offset(int64_t position) const { return unfolded ? position : position * step; }
  int64_t tap_offset(int64_t tap) const { return unfolded ? tap * tile : shift(tap) - least_shift(); }

  // `count` consecutive places of the patch, and the places of the source that they hold.
  struct Run {
    int64_t in_patch, in_source, step, count;
  };

  // Visits the runs of the patch for the tile that starts at `first`, without the padding.
  template <class Visit>
  void for_each_run(int64_t first, int64_t source_size, const Visit& visit) const {
    const int64_t length = unfolded ? tile : patch, by = unfolded ? step : 1;
    for (int64_t run = 0; run < (unfolded ? taps : 1); ++run) {
      const int64_t start = first * step + (unfolded ? shift(run) : least_shift());
      const Range inside = steps_inside(start, by, length, source_size);
      if (inside.size()) visit(Run{run * length + inside.begin, start + inside.begin * by, by, inside.size()});
    }
  }

  bool reads_padding(Range range, int64_t source_size) const {
    return range.begin * step + least_shift() < 0 || (range.end - 1) * step + most_shift() >= source_size;
  }
};

}  // namespace rushlight::convolution
