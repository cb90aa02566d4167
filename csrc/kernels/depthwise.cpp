// Convolution with a group for each channel, its transpose and the gradient of its weight.
//
// There is so little arithmetic that moving the data decides. So a tile goes through patches that stay in the cache,
// one band at a time (see bands.h), and each sum is finished in registers.
#include "kernels/bands.h"
#include "kernels/bind.h"
#include "kernels/convolution_axis.h"
#include "kernels/passes.h"
#include "kernels/simd.h"

namespace rushlight::convolution {
namespace {

constexpr int kRun = 8 / kBandVectors;  // Positions summed at once, to hide the latency of an addition.
constexpr int kTapsAtOnce = 5;          // The same for the weight. 9, 25 and 49 taps leave little over.

// Calls body(i, v) for each vector of kCount bands.
template <int kCount, class Body>
RUSHLIGHT_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < kBandVectors; ++v) body(i, v);
  }
}

// Where the operands of one tap lie, in the source's patch and in the weight's.
struct Tap {
  int32_t in_source, in_weight;
};

// What the passes share. Tiles count columns in runs, and a *unit* is the bands that one task takes.
template <class T>
class Depthwise {
 public:
  Depthwise(const Ints& stride, const Ints& padding, const Ints& dilation, bool transposed, const Array& from,
            const Array& weights, const Array& to)
      : source(from, stride.size),
        target(to, stride.size),
        weight(Images<T>(weights, stride.size).transposed()),
        y(Axis::of(&Pair::y, weight.size, stride, padding, dilation, target.size, transposed)),
        x(Axis::of(&Pair::x, weight.size, stride, padding, dilation, target.size, transposed)) {
    constexpr int64_t kTilePixels = 1280, kMostChannels = 128;
    const int64_t positions = kTilePixels / (y.step * x.step) / phases();
    tiling = Tiling(target.count, {y.positions, ceil_div(x.positions, kRun)}, positions / kRun, y.extent(1));
    unit_channels = equal_share(bands(), kMostChannels / kBand<T>) * kBand<T>;
  }

  struct Own {
    T *source, *target, *weight;

    Own(const Depthwise& pass, auto& scratch)
        : source(scratch.template take<T>(pass.source_size(pass.tiling.size).area() * kBand<T>)),
          target(scratch.template take<T>(pass.target_size(pass.tiling.size).area() * kBand<T>)),
          weight(scratch.template take<T>(pass.band_of_taps())) {}
  };

  // Whether patches are small, and mostly hold what is needed. If not, the general kernel's unfolding does better.
  bool suits() const {
    constexpr int64_t kMostSide = 1 << 10, kMostPixels = 1 << 13;
    return std::max({y.extent(1), x.extent(1), y.step, x.step, y.spread, x.spread}) <= kMostSide &&
           std::max(source_size(tiling.size).area(), target_size(tiling.size).area()) <= kMostPixels;
  }

 protected:
  Images<T> source, target, weight;
  Axis y, x;
  Tiling tiling;
  int64_t unit_channels;

  int64_t bands() const { return ceil_div(target.channels, kBand<T>); }
  int64_t units() const { return ceil_div(target.channels, unit_channels); }
  int64_t phases() const { return y.spread * x.spread; }
  int64_t band_of_taps() const { return weight.size.area() * kBand<T>; }

  Pair source_size(Pair tile) const { return {y.extent(tile.y), x.extent(tile.x * kRun)}; }
  Pair target_size(Pair tile) const { return {tile.y * y.spread, tile.x * kRun * x.spread}; }
  Pair target_corner(const Tile& tile) const { return target_size({tile.y.begin, tile.x.begin}); }

  // All tiles have patches of one width, so that one table of taps serves.
  Patch<T> source_patch(const Tile& tile, T* room) const { return {room, source_size({tile.y.size(), tiling.size.x})}; }
  Patch<T> target_patch(const Tile& tile, T* room) const { return {room, target_size({tile.y.size(), tile.x.size()})}; }

  Site source_site(const Tile& tile, int64_t image, int64_t channel) const {
    return {image, channel, {tile.y.begin * y.step + y.least_shift(), tile.x.begin * kRun * x.step + x.least_shift()}};
  }

  // Lists the taps of one phase, and returns the end of the list.
  Tap* list_taps(int64_t phase, Tap* list) const {
    const int64_t pitch = source_size(tiling.size).x;
    for (int64_t row = 0; row < y.taps; ++row) {
      for (int64_t column = 0; column < x.taps; ++column) {
        if (y.phase(row) * x.spread + x.phase(column) != phase) continue;
        *list++ = {static_cast<int32_t>((y.tap_offset(row) * pitch + x.tap_offset(column)) * kBand<T>),
                   static_cast<int32_t>((row * x.taps + column) * kBand<T>)};
      }
    }
    return list;
  }
};

// A convolution or its transpose. A task is one tile of one unit.
template <class T>
class Convolve : public Depthwise<T> {
 public:
  using Depthwise<T>::Depthwise;
  using Own = typename Depthwise<T>::Own;

  struct Shared {
    Tap *taps, **phase_starts;

    Shared(const Convolve& pass, auto& scratch)
        : taps(scratch.template take<Tap>(pass.weight.size.area())),
          phase_starts(scratch.template take<Tap*>(pass.phases() + 1)) {}
  };

  int64_t most_tasks() const { return this->units() * this->tiling.count(); }

  void run(const Array& bias, Scratch scratch) const {
    const Shared shared(*this, scratch);
    shared.phase_starts[0] = shared.taps;
    for (int64_t phase = 0; phase < this->phases(); ++phase) {
      shared.phase_starts[phase + 1] = this->list_taps(phase, shared.phase_starts[phase]);
    }
    parallel_with_scratch(*this, most_tasks(), scratch, [&](int64_t task, const Own& own) {
      const Tile tile = this->tiling[task / this->units()];
      const Range channels = nth_block(task % this->units(), this->unit_channels, this->target.channels);
      const Patch<T> from = this->source_patch(tile, own.source), to = this->target_patch(tile, own.target);
      for (int64_t channel = channels.begin; channel < channels.end; channel += kBand<T>) {
        const std::array shifts = band_of<T>(bias, channel);
        read_patch<T>(this->weight, {0, channel, {0, 0}}, {own.weight, this->weight.size});
        for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
          read_patch(this->source, this->source_site(tile, image, channel), from);
          for (int64_t phase = 0; phase < this->phases(); ++phase) {
            compute(phase, shared.phase_starts[phase], shared.phase_starts[phase + 1], from, own.weight, shifts, to);
          }
          write_patch(this->target, {image, channel, this->target_corner(tile)}, to);
        }
      }
    });
  }

 private:
  void compute(int64_t phase, const Tap* first, const Tap* last, const Patch<T> from, const T* weights,
               const std::array<T, kBand<T>>& shifts, const Patch<T> to) const {
    const Axis y = this->y, x = this->x;
    const int64_t step = x.step * kBand<T>, spread = x.spread * kBand<T>;
    const T* inputs = from.data;
    for (int64_t row = phase / x.spread; row < to.size.y; row += y.spread, inputs += y.step * from.size.x * kBand<T>) {
      T* results = to.at(row, phase % x.spread);
      const T* run = inputs;
      for (int64_t column = 0; column < to.size.x; column += kRun * x.spread) {
        Vec<T> sums[kRun][kBandVectors];
        unrolled<kRun>([&](int i, int v) { sums[i][v] = load(shifts.data() + v * kLanes<T>); });
        for (const Tap* tap = first; tap < last; ++tap) {
          const T *values = run + tap->in_source, *factors = weights + tap->in_weight;
          unrolled<kRun>([&](int i, int v) {
            sums[i][v] += load(values + i * step + v * kLanes<T>) * load(factors + v * kLanes<T>);
          });
        }
        unrolled<kRun>([&](int i, int v) { store(results + i * spread + v * kLanes<T>, sums[i][v]); });
        run += kRun * step, results += kRun * spread;
      }
    }
  }
};

// The gradient of the weight. A task sums one slice of the tiles for one unit, and slices are added in order.
template <class T>
class WeightGradient : public Depthwise<T> {
 public:
  using Depthwise<T>::Depthwise;
  using Own = typename Depthwise<T>::Own;

  struct Shared {
    Tap* taps;
    T* sums;  // By slice, band, tap and lane.

    Shared(const WeightGradient& pass, auto& scratch)
        : taps(scratch.template take<Tap>(pass.weight.size.area())),
          sums(scratch.template take<T>(pass.slices() * pass.slice_size())) {}
  };

  int64_t most_tasks() const { return this->units() * slices(); }

  void run(Scratch scratch) const {
    const Shared shared(*this, scratch);
    this->list_taps(0, shared.taps);
    const int64_t tiles = this->tiling.count(), taps = this->weight.size.area(), count = slices(), size = slice_size();
    std::fill_n(shared.sums, count * size, T{0});
    parallel_with_scratch(*this, most_tasks(), scratch, [&](int64_t task, const Own& own) {
      const int64_t slice = task / this->units();
      const Range channels = nth_block(task % this->units(), this->unit_channels, this->target.channels);
      for (int64_t index = slice * tiles / count; index < (slice + 1) * tiles / count; ++index) {
        const Tile tile = this->tiling[index];
        for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
          for (int64_t channel = channels.begin; channel < channels.end; channel += kBand<T>) {
            add_band(tile, image, channel, shared.taps, own, shared.sums + slice * size + channel * taps);
          }
        }
      }
    });
    for (int64_t slice = 1; slice < count; ++slice) {
      for (int64_t i = 0; i < size; ++i) shared.sums[i] += shared.sums[slice * size + i];
    }
    for (int64_t channel = 0; channel < this->target.channels; channel += kBand<T>) {
      write_patch<T>(this->weight, {0, channel, {0, 0}}, {shared.sums + channel * taps, this->weight.size});
    }
  }

 private:
  int64_t slices() const { return std::clamp<int64_t>(32 / this->units(), 1, this->tiling.count()); }
  int64_t slice_size() const { return this->bands() * this->band_of_taps(); }

  void add_band(const Tile& tile, int64_t image, int64_t channel, const Tap* taps, const Own& own, T* totals) const {
    const Patch<T> from = this->source_patch(tile, own.source), grads = this->target_patch(tile, own.target);
    const Pair corner = this->target_corner(tile);
    read_patch(this->source, this->source_site(tile, image, channel), from);
    read_patch(this->target, {image, channel, corner}, grads);

    const int64_t columns = std::min(grads.size.x, this->target.size.x - corner.x), step = this->x.step * kBand<T>;
    for (int64_t left = this->weight.size.area(); left > 0; left -= kTapsAtOnce, taps += kTapsAtOnce) {
      Vec<T> sums[kTapsAtOnce][kBandVectors];
      int64_t offsets[kTapsAtOnce];
      unrolled<kTapsAtOnce>([&](int i, int v) { sums[i][v] = Vec<T>{}; });
      for (int i = 0; i < kTapsAtOnce; ++i) offsets[i] = taps[i < left ? i : 0].in_source;
      for (int64_t row = 0; row < grads.size.y; ++row) {
        const T *values = from.at(row * this->y.step, 0), *factors = grads.at(row, 0);
        for (int64_t column = 0; column < columns; ++column, factors += kBand<T>) {
          unrolled<kTapsAtOnce>([&](int i, int v) {
            sums[i][v] += load(values + column * step + offsets[i] + v * kLanes<T>) * load(factors + v * kLanes<T>);
          });
        }
      }
      unrolled<kTapsAtOnce>([&](int i, int v) {
        if (i >= left) return;
        T* const total = totals + taps[i].in_weight + v * kLanes<T>;
        store(total, load(total) + sums[i][v]);
      });
    }
  }
};

// The scratch for `depthwise_convolve` or for `depthwise_weight_gradient`, or 0 if it should not be used.
int64_t depthwise_scratch(Ints stride, Ints padding, Ints dilation, bool transposed, bool for_weight, int64_t itemsize,
                          Ints source, Ints weight, Ints target) {
  return with_float_type(itemsize == 4 ? DType::Float32 : DType::Float64, [&]<class T>(T) {
    const auto plan = [](const auto& pass) { return pass.suits() ? scratch_of(pass) : 0; };
    const Array from = outline(source), weights = outline(weight), to = outline(target);
    return for_weight ? plan(WeightGradient<T>(stride, padding, dilation, false, from, weights, to))
                      : plan(Convolve<T>(stride, padding, dilation, transposed, from, weights, to));
  });
}

void depthwise_convolve(Ints stride, Ints padding, Ints dilation, bool transposed, Array x, Array weight, Array bias,
                        Array out, Scratch scratch) {
  with_float_type(x.dtype, [&]<class T>(T) {
    Convolve<T>(stride, padding, dilation, transposed, x, weight, out).run(bias, scratch);
  });
}

void depthwise_weight_gradient(Ints stride, Ints padding, Ints dilation, Array x, Array grad, Array out,
                               Scratch scratch) {
  with_float_type(x.dtype,
                  [&]<class T>(T) { WeightGradient<T>(stride, padding, dilation, false, x, out, grad).run(scratch); });
}

RUSHLIGHT_KERNEL(depthwise_scratch);
RUSHLIGHT_KERNEL(depthwise_convolve);
RUSHLIGHT_KERNEL(depthwise_weight_gradient);

}  // namespace
}  // namespace rushlight::convolution
