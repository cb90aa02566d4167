// Convolution by 3 x 3 taps with a stride of 1, its transpose and the gradient of its weight, in a quarter of the
// multiplications (see winograd_transforms.h).
//
// The target is cut into *squares* of 4 x 4 pixels, and a tile of squares is transformed at once. That leaves, for each
// of 36 points, a product of matrices: squares x source channels, by source channels x target channels. In three
// dimensions, tiles count planes as images, and each plane of the weight is like further source channels.
//
// The transforms would smear an infinity over its square, as NaN. So each kernel returns whether all its results are
// finite, and if not, the caller convolves directly.
#include <atomic>

#include "kernels/bands.h"
#include "kernels/bind.h"
#include "kernels/gemm.h"
#include "kernels/passes.h"
#include "kernels/winograd_transforms.h"

namespace rushlight::winograd {
namespace {

constexpr int kWidth = kBand<float>, kStep = kLanes<float>;
constexpr int64_t kSharedBytes = 5 << 20, kEnoughTasks = 16;

// The size of the equal blocks of whole bands, each at most `most`, that cover `channels`.
int64_t channel_share(int64_t channels, int64_t most) {
  return equal_share(ceil_div(channels, kWidth), most / kWidth) * kWidth;
}

// In a tile. Long rows stream well from memory, but the points of all its channels should stay near the cache.
int64_t squares_that_fit(int64_t channels) { return std::clamp<int64_t>(8192 / channels, 32, 128); }

// A matrix with contiguous rows for each point.
struct Points {
  float* data;
  int64_t width, pitch;

  Points(int64_t height, int64_t width, auto& scratch, int64_t copies = 1)
      // An odd number of lines sends successive points to different sets of the cache.
      : width(width), pitch((height * width / kWidth | 1) * kWidth) {
    data = scratch.template take<float>(copies * kPoints * pitch);
  }

  Matrix<float> matrix(int point, int64_t rows, int64_t cols) const {
    return {data + point * pitch, rows, cols, width};
  }

  // What `transform` takes, for the vector at `offset` in each matrix.
  auto reader(int64_t offset) const {
    return [start = data + offset, pitch = pitch](int y, int x) { return load(start + (y * kSide + x) * pitch); };
  }
  auto writer(int64_t offset) const {
    return [start = data + offset, pitch = pitch](int y, int x, Vec<float> value) {
      store(start + (y * kSide + x) * pitch, value);
    };
  }
};

// Notes whether all the values that it is shown are finite.
struct Watch {
  Vec<float> zeros{};

  Vec<float> operator()(Vec<float> value) { return zeros += value - value, value; }
  bool all_finite() const { return sum_lanes<float>(zeros) == 0; }
};

// Where tiles are read from. `corner` and `z` are relative to the target's, whose images have `depth` planes.
struct Reading {
  const Images<float>& images;
  int64_t depth, z;
  Pair corner;
};

// Some source channels, and one plane of the weight's taps for them.
struct Block {
  Range channels;
  int64_t plane;
};

// The arrays as a plain convolution has them. The weight's "images" are source channels, and its channels the target's.
struct Problem {
  Images<float> source, target, weight;
  Pair padding;
  int64_t padding_z;
  bool flipped;

  Problem(const Ints& pads, bool transposed, const Array& from, const Array& weights, const Array& to)
      : source(from, pads.size),
        target(to, pads.size),
        weight(weights, pads.size),
        padding(Pair::of(pads, 0)),
        padding_z(pads.size == 3 ? pads[0] : 0),
        flipped(transposed) {
    if (transposed) {
      padding = {kTaps - 1 - padding.y, kTaps - 1 - padding.x};
      padding_z = weight.depth - 1 - padding_z;
    } else {
      weight = weight.transposed();
    }
  }

  int64_t count_blocks(int64_t size) const { return ceil_div(source.channels, size) * weight.depth; }
  Block block(int64_t index, int64_t size) const {
    return {nth_block(index / weight.depth, size, source.channels), index % weight.depth};
  }

  Images<float> weight_of(const Block& block) const {
    return weight.planes(flipped ? weight.depth - 1 - block.plane : block.plane);
  }
  Reading source_of(const Block& block) const {
    return {source, target.depth, block.plane - padding_z, {-padding.y, -padding.x}};
  }

  int64_t all_squares() const { return target.count * target.depth * squares().area(); }
  Pair squares() const { return {ceil_div(target.size.y, kOutputs), ceil_div(target.size.x, kOutputs)}; }
  Tiling tiles(int64_t most) const { return {target.count * target.depth, squares(), most, 2}; }

  // Compares the work for one square, in multiply-adds, with a direct convolution's.
  bool pays() const {
    constexpr double kPerChannel = 300, kPerWeight = 500, kMargin = 0.8;  // For the transforms.
    const double pairs = source.channels * target.channels, count = all_squares();
    const double channels = round_up(source.channels, kWidth) + round_up(target.channels, kWidth);
    const double direct = pairs * kTaps * kTaps * target.size.area() / squares().area();
    return pairs * (kPoints + kPerWeight / count) + channels * kPerChannel < kMargin * direct;
  }
};

Pair patch_size(Pair squares, int side) {
  return {(squares.y - 1) * kOutputs + side, (squares.x - 1) * kOutputs + side};
}

// Calls visit(the first pixel of a square in `patch`, the square's offset in `points`) for each vector of a band.
template <class Visit>
RUSHLIGHT_INLINE void for_each_square(const Tile& tile, int64_t image, const Patch<float>& patch, int64_t width,
                                      const Visit& visit) {
  int64_t offset = image * tile.y.size() * tile.x.size() * width;
  for (int64_t y = 0; y < tile.y.size(); ++y) {
    for (int64_t x = 0; x < tile.x.size(); ++x, offset += width) {
      float* const first = patch.at(y * kOutputs, x * kOutputs);
#pragma GCC unroll 1
      for (int lane = 0; lane < kWidth; lane += kStep) visit(first + lane, offset + lane);
    }
  }
}

// Fills `points` with a row for each square of the tile, and a column for each of `channels`.
template <int kSize, Line<kSide> (&kMap)(const Line<kSize>&)>
__attribute__((flatten)) void transform_tile(const Reading& from, const Tile& tile, Range channels, float* room,
                                             const Points points) {
  const Patch<float> patch{room, patch_size({tile.y.size(), tile.x.size()}, kSize)};
  const Pair corner{tile.y.begin * kOutputs + from.corner.y, tile.x.begin * kOutputs + from.corner.x};
  for (int64_t image = 0; image < tile.images.size(); ++image) {
    const int64_t plane = tile.images.begin + image;
    const Images<float> planes = from.images.planes(plane % from.depth + from.z);
    for (int64_t band = 0; band < channels.size(); band += kWidth) {
      read_patch(planes, {plane / from.depth, channels.begin + band, corner}, patch);
      for_each_square(tile, image, patch, points.width, [&](float* first, int64_t offset) {
        const Patch<float> square{first, patch.size};
        transform(kMap, [&](int y, int x) { return load(square.at(y, x)); }, points.writer(offset + band));
      });
    }
  }
}

// A convolution or its transpose. Transformed weights are four times as large, so they are made in rounds, each for
// some *units* of target channels. A task is one tile of one unit.
class Convolve : Problem {
 public:
  explicit Convolve(const Problem& problem) : Problem(problem) {
    constexpr int64_t kMostChannels = 128, kLeastSquares = 16;
    depth = channel_share(source.channels, kMostChannels);
    blocks = count_blocks(depth);
    const int64_t fitting = kSharedBytes / sizeof(float) / (kPoints * blocks * depth);
    width = channel_share(target.channels, std::min(fitting, kMostChannels));
    units = ceil_div(target.channels, width);
    round_units = equal_share(units, fitting / panel_columns());
    const int64_t share = all_squares() * round_units / kEnoughTasks;
    tiling = tiles(std::clamp(share, kLeastSquares, squares_that_fit(depth + width)));
  }

  struct Shared {
    Points weights;  // A copy for each unit and block of source channels. Each matrix is in packed panels.

    Shared(const Convolve& pass, auto& scratch)
        : weights(pass.depth, pass.panel_columns(), scratch, pass.round_units * pass.blocks) {}
  };

  struct Own {
    float* patch;
    Points inputs, sums;

    Own(const Convolve& pass, auto& scratch)
        : patch(scratch.template take<float>(patch_size(pass.tiling.size, kSide).area() * kWidth)),
          inputs(pass.tiling.positions(), pass.depth, scratch),
          sums(pass.tiling.positions(), pass.width, scratch) {}
  };

  int64_t most_tasks() const { return round_units * tiling.count(); }

  // With fewer target channels in a round, transforming the source again for each would cost more than is saved.
  bool fits() const { return width >= std::min<int64_t>(target.channels, 2 * kWidth); }

  bool run(const Array& bias, Scratch scratch) const {
    const Shared shared(*this, scratch);
    const int64_t tile_count = tiling.count(), bands = width / kWidth;
    std::atomic<bool> finite = true;
    for (int64_t first = 0; first < units && finite; first += round_units) {
      const int64_t count = std::min(round_units, units - first);
      parallel_tasks(count * blocks * bands, INT32_MAX, [&](int64_t task, int) {
        const int64_t slot = task / bands / blocks, index = task / bands % blocks, column = task % bands * kWidth;
        const int64_t channel = (first + slot) * width + column;
        if (channel >= target.channels) return;
        transform_weights(block(index, depth), channel, column, weights_of(shared, slot, index));
      });
      parallel_with_scratch(*this, count * tile_count, scratch, [&](int64_t task, const Own& own) {
        const Tile tile = tiling[task % tile_count];
        const Range channels = nth_block(first + task / tile_count, width, target.channels);
        multiply(tile, task / tile_count, channels.size(), shared, own);
        if (!write_tile(tile, channels, bias, own)) finite = false;
      });
    }
    return finite;
  }

 private:
  int64_t depth, blocks;              // Source channels in a block, and how many blocks that makes.
  int64_t width, units, round_units;  // The same for the target's channels and units.
  Tiling tiling;

  int64_t panel_width() const { return std::min<int64_t>(width, kTileCols<float>); }
  int64_t panel_columns() const { return round_up(width, panel_width()); }

  Points weights_of(const Shared& shared, int64_t slot, int64_t index) const {
    Points weights = shared.weights;
    weights.data += (slot * blocks + index) * kPoints * weights.pitch;
    return weights;
  }

  // For one band of target channels, which starts at `column` of its unit.
  __attribute__((flatten)) void transform_weights(const Block& block, int64_t channel, int64_t column,
                                                  const Points points) const {
    constexpr int kCols = kTileCols<float>, kLast = kTaps * kTaps - 1;
    float taps[kTaps * kTaps * kWidth];
    const Range rows = block.channels;
    const Images<float> planes = weight_of(block);
    const int first = flipped ? kLast * kWidth : 0, step = flipped ? -kWidth : kWidth;
    for (int64_t row = 0; row < rows.size(); ++row) {
      read_patch<float>(planes, {rows.begin + row, channel, {0, 0}}, {taps, {kTaps, kTaps}});
      for (int lane = 0; lane < kWidth; lane += kStep) {
        const int64_t offset = ((column + lane) / kCols * depth + row) * panel_width() + (column + lane) % kCols;
        const auto tap = [&](int y, int x) { return load(taps + first + (y * kTaps + x) * step + lane); };
        transform(from_taps, tap, points.writer(offset));
      }
    }
  }

  void multiply(const Tile& tile, int64_t slot, int64_t columns, const Shared& shared, const Own& own) const {
    for (int64_t index = 0; index < blocks; ++index) {
      const Block part = block(index, depth);
      const Range channels = part.channels;
      const Points weights = weights_of(shared, slot, index);
      transform_tile<kSide, from_inputs>(source_of(part), tile, channels, own.patch, own.inputs);
      for (int point = 0; point < kPoints; ++point) {
        const Matrix<float> sums = own.sums.matrix(point, tile.positions(), round_up(columns, kWidth));
        multiply_panels<float>(left_in_place<float>(own.inputs.matrix(point, tile.positions(), channels.size())),
                               {weights.data + point * weights.pitch, depth * panel_width(), panel_width()},
                               channels.size(), sums, index ? sums : Matrix<float>{});
      }
    }
  }

  __attribute__((flatten)) bool write_tile(const Tile& tile, Range channels, const Array& bias, const Own& own) const {
    const Patch<float> patch{own.patch, patch_size({tile.y.size(), tile.x.size()}, kOutputs)};
    const Pair corner{tile.y.begin * kOutputs, tile.x.begin * kOutputs};
    const Points sums = own.sums;
    Watch watch;
    for (int64_t image = 0; image < tile.images.size(); ++image) {
      const int64_t plane = tile.images.begin + image;
      const Images<float> planes = target.planes(plane % target.depth);
      for (int64_t band = 0; band < channels.size(); band += kWidth) {
        const std::array shifts = band_of<float>(bias, channels.begin + band);
        for_each_square(tile, image, patch, width, [&](float* first, int64_t offset) {
          const Patch<float> square{first, patch.size};
          const Vec<float> shift = load(shifts.data() + offset % kWidth);
          transform(to_outputs, sums.reader(offset + band),
                    [&](int y, int x, Vec<float> sum) { store(square.at(y, x), watch(sum) * kScale + shift); });
        });
        write_patch(planes, {plane / target.depth, channels.begin + band, corner}, patch);
      }
    }
    return watch.all_finite();
  }
};

// The gradient of the weight. A unit is a block of the source and some target channels, and a task sums one slice
// of the tiles for one unit. Slices depend on shapes alone and are added in order, so the bits are always the same.
class WeightGradient : Problem {
 public:
  explicit WeightGradient(const Problem& problem) : Problem(problem) {
    constexpr int64_t kMostChannels = 64, kLeastTiles = 2;
    height = channel_share(source.channels, kMostChannels);
    width = channel_share(target.channels, kMostChannels);
    across = ceil_div(target.channels, width);
    units = count_blocks(height) * across;
    tiling = tiles(squares_that_fit(height + width));
    slices = std::max<int64_t>(std::min(kEnoughTasks / units, tiling.count() / kLeastTiles), 1);
  }

  struct Shared {
    float* taps;  // If there are slices: by unit, slice, source channel, band, tap and lane.

    Shared(const WeightGradient& pass, auto& scratch)
        : taps(scratch.template take<float>(pass.slices > 1 ? pass.most_tasks() * pass.unit_size() : 0)) {}
  };

  struct Own {
    float* patch;
    Points inputs, grads, sums;

    Own(const WeightGradient& pass, auto& scratch)
        : patch(scratch.template take<float>(patch_size(pass.tiling.size, kSide).area() * kWidth)),
          inputs(pass.tiling.positions(), pass.height, scratch),
          grads(pass.tiling.positions(), pass.width, scratch),
          sums(pass.height, pass.width, scratch) {}
  };

  int64_t most_tasks() const { return units * slices; }

  bool run(Scratch scratch) const {
    const Shared shared(*this, scratch);
    std::atomic<bool> finite = true;
    const auto write = [&](int64_t unit, const Site& site, float* taps) {
      Watch watch;
      for (int i = 0; i < kBandOfTaps; i += kStep) store(taps + i, watch(load(taps + i)) * kScale);
      if (!watch.all_finite()) finite = false;
      write_patch<float>(weight_of(block_of(unit)), site, {taps, {kTaps, kTaps}});
    };
    parallel_with_scratch(*this, most_tasks(), scratch, [&](int64_t task, const Own& own) {
      sum_slice(task / slices, task % slices, own);
      for_each_band(task / slices, [&](const Site& site, int64_t offset) {
        float* const taps = slices > 1 ? shared.taps + task * unit_size() + offset * kTaps * kTaps : own.patch;
        transform_sums(own.sums, offset, taps);
        if (slices == 1) write(task, site, taps);
      });
    });
    if (slices == 1) return finite;
    parallel_tasks(units, INT32_MAX, [&](int64_t unit, int) {
      for_each_band(unit, [&](const Site& site, int64_t offset) {
        float* const taps = shared.taps + unit * slices * unit_size() + offset * kTaps * kTaps;
        for (const float* more = taps + unit_size(); more < taps + slices * unit_size(); more += unit_size()) {
          for (int i = 0; i < kBandOfTaps; i += kStep) store(taps + i, load(taps + i) + load(more + i));
        }
        write(unit, site, taps);
      });
    });
    return finite;
  }

 private:
  static constexpr int kBandOfTaps = kTaps * kTaps * kWidth;
  int64_t height, width;  // Source and target channels in a unit.
  int64_t across, units, slices;
  Tiling tiling;

  int64_t unit_size() const { return height * width * kTaps * kTaps; }
  Block block_of(int64_t unit) const { return block(unit / across, height); }
  Range columns_of(int64_t unit) const { return nth_block(unit % across, width, target.channels); }

  // Calls visit(where a band of the unit lies in the weight, its offset in the sums).
  template <class Visit>
  void for_each_band(int64_t unit, const Visit& visit) const {
    const Range rows = block_of(unit).channels, columns = columns_of(unit);
    for (int64_t band = 0; band < columns.size(); band += kWidth) {
      for (int64_t row = 0; row < rows.size(); ++row) {
        visit(Site{rows.begin + row, columns.begin + band, {0, 0}}, row * width + band);
      }
    }
  }

  void sum_slice(int64_t unit, int64_t slice, const Own& own) const {
    const Range rows = block_of(unit).channels, columns = columns_of(unit);
    const int64_t first = slice * tiling.count() / slices, last = (slice + 1) * tiling.count() / slices;
    for (int64_t index = first; index < last; ++index) {
      const Tile tile = tiling[index];
      const int64_t depth = tile.positions(), cols = round_up(columns.size(), kWidth);
      transform_tile<kSide, from_inputs>(source_of(block_of(unit)), tile, rows, own.patch, own.inputs);
      transform_tile<kOutputs, from_outputs>({target, target.depth, 0, {0, 0}}, tile, columns, own.patch, own.grads);
      for (int point = 0; point < kPoints; ++point) {
        const Matrix<float> sums = own.sums.matrix(point, rows.size(), cols);
        multiply_panels<float>(left_in_place<float>(own.inputs.matrix(point, depth, rows.size()).transposed()),
                               right_in_place<float>(own.grads.matrix(point, depth, cols)), depth, sums,
                               index > first ? sums : Matrix<float>{});
      }
    }
  }

  __attribute__((flatten)) static void transform_sums(const Points sums, int64_t offset, float* taps) {
    for (int lane = 0; lane < kWidth; lane += kStep) {
      transform(to_taps, sums.reader(offset + lane),
                [&](int y, int x, Vec<float> sum) { store(taps + (y * kTaps + x) * kWidth + lane, sum); });
    }
  }
};

// The scratch for `winograd_convolve` or for `winograd_weight_gradient`, or 0 if it would not pay.
int64_t winograd_scratch(Ints padding, bool transposed, bool for_weight, int64_t itemsize, Ints source, Ints weight,
                         Ints target) {
  const Problem problem(padding, transposed, outline(source), outline(weight), outline(target));
  if (itemsize != sizeof(float) || !problem.pays()) return 0;
  if (for_weight) return scratch_of(WeightGradient(problem));
  const Convolve pass(problem);
  return pass.fits() ? scratch_of(pass) : 0;
}

int64_t winograd_convolve(Ints padding, bool transposed, Array x, Array weight, Array bias, Array out,
                          Scratch scratch) {
  return Convolve({padding, transposed, x, weight, out}).run(bias, scratch);
}

int64_t winograd_weight_gradient(Ints padding, Array x, Array grad, Array out, Scratch scratch) {
  return WeightGradient({padding, false, x, out, grad}).run(scratch);
}

RUSHLIGHT_KERNEL(winograd_scratch);
RUSHLIGHT_KERNEL(winograd_convolve);
RUSHLIGHT_KERNEL(winograd_weight_gradient);

}  // namespace
}  // namespace rushlight::winograd
