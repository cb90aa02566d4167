// Convolution, its transpose and the gradient of its weight, for any shape.
//
// All three are products of a patch, read through two tables of offsets, and a packed panel (see convolution_layout.h).
// A convolution sums over channels and taps, and its panels hold weights. The weight's gradient swaps the two tables
// and sums over positions, and its panels hold the target's gradient.
//
// Work goes in rounds, each of as many *units* of the weight as fit a few MiB of shared scratch.
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "kernels/bind.h"
#include "kernels/convolution_layout.h"
#include "kernels/passes.h"

namespace rushlight {
namespace convolution {
namespace {

constexpr int64_t kDepth = 288;           // A panel of this many rows stays in L1 while a patch passes.
constexpr int64_t kMostChannels = 128;    // In a patch, and in a task's panels.
constexpr int64_t kTileBytes = 1 << 18;   // A tile's patch and panels stay in L2.
constexpr int64_t kRoundBytes = 5 << 20;  // Shared scratch.
constexpr int64_t kLeastPositions = 24, kMostPositions = 1024;

// Beyond these, a shape is left to the portable kernel. With the limit on scratch, they keep offsets within 32 bits.
constexpr int64_t kMostTaps = 1 << 16, kMostPhases = 1 << 10;

// For each row, adds the sum over k of patch[row.in_patch + steps[k]] * panel[k] to the vectors at row.in_sums.
template <class T, int kVectors, bool kAcrossGroups>
void accumulate(const T* patch, const Row* rows, int64_t row_count, const int32_t* steps, int64_t depth, const T* panel,
                T* sums) {
  for (; row_count > 0; row_count -= kTileRows, rows += kTileRows) {
    const T* starts[kTileRows];
    Vec<T> totals[kTileRows][kVectors];
    const auto each = [&](auto&& body) __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) body(totals[i][v], i, v * kLanes<T>);
      }
    };
    each([&](Vec<T>& total, int i, int) {
      total = Vec<T>{};
      starts[i] = patch + rows[i < row_count ? i : 0].in_patch;
      // Hides that the starts have a common base, from which the compiler would rebuild each address at each step.
      asm("" : "+r"(starts[i]));
    });

    const T* factors = panel;
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, factors += kVectors * kLanes<T>) {
      const int64_t step = steps[k];
      each([&](Vec<T>& total, int i, int lane) {
        if constexpr (kAcrossGroups) {
          total += load(starts[i] + step) * load(factors + lane);
        } else {
          total += starts[i][step] * load(factors + lane);
        }
      });
    }

    each([&](Vec<T>& total, int i, int lane) {
      if (i >= row_count) return;
      T* to = sums + rows[i].in_sums + lane;
      store(to, load(to) + total);
    });
  }
}

template <class T>
auto choose_accumulate(const Layout<T>& layout) {
  static constexpr auto kByVectors = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&accumulate<T, kIndex + 1, false>...};
  }(std::make_integer_sequence<int, kTileVectors>{});
  return layout.across_groups ? &accumulate<T, 1, true> : kByVectors[layout.width / kLanes<T> - 1];
}

template <class T>
int64_t positions_that_fit(const Layout<T>& layout, int64_t channels, int64_t panels) {
  const int64_t fitting = kTileBytes / static_cast<int64_t>(sizeof(T)) / layout.footprint(channels, panels);
  return std::clamp(fitting, kLeastPositions, kMostPositions);
}

// A convolution or its transpose. A unit is some panels of a bundle, and a task one tile of one unit.
template <class T>
class Convolve {
 public:
  explicit Convolve(const Layout<T>& given) : layout(given) {
    constexpr int64_t kEnoughTasks = 16, kWorthPacking = 224;
    const int64_t taps_of_phase = layout.z.taps_of_phase() * layout.y.taps_of_phase() * layout.x.taps_of_phase();
    channels = equal_share(layout.source_channels, std::min(kDepth / taps_of_phase, kMostChannels / layout.element));
    panel_size = layout.source_channels * layout.taps() * layout.width;
    const int64_t round_panels = std::max<int64_t>(kRoundBytes / sizeof(T) / panel_size, 1);
    // Fewer panels in a unit make more tasks, but each patch is then copied more often.
    for (int64_t most = std::min(kMostChannels / layout.width, round_panels);; most = panels / 2) {
      panels = equal_share(layout.panels, most);
      units = layout.bundles * ceil_div(layout.panels, panels);
      round_units = equal_share(units, round_panels / panels);
      const int64_t share = std::max(layout.positions() * round_units / (2 * kEnoughTasks), kWorthPacking);
      layout.cut(std::min(positions_that_fit(layout, channels, panels), share));
      if (panels == 1 || most_tasks() >= kEnoughTasks) break;
    }
  }

  struct Shared {
    T* weights;             // By unit, panel, block of channels, phase, channel, tap and lane.
    int32_t* taps;          // Sorted by phase.
    int32_t* phase_starts;  // Into `taps`.
    int32_t* steps;         // Into the patch, by phase, channel and tap.

    Shared(const Convolve& pass, auto& scratch)
        : weights(scratch.template take<T>(pass.round_units * pass.panels * pass.panel_size)),
          taps(scratch.template take<int32_t>(pass.layout.taps())),
          phase_starts(scratch.template take<int32_t>(pass.layout.phases() + 1)),
          steps(scratch.template take<int32_t>(pass.channels * pass.layout.taps())) {}
  };

  struct Own {
    T *patch, *sums;
    Row* rows;

    Own(const Convolve& pass, auto& scratch)
        : patch(scratch.template take<T>(pass.channels * pass.layout.channel_pitch)),
          sums(scratch.template take<T>(pass.panels * pass.sums_size(pass.layout.tile_positions()))),
          rows(scratch.template take<Row>(pass.layout.tile_positions())) {}
  };

  int64_t most_tasks() const { return round_units * layout.tiles(); }

  void run(const Array& bias, Scratch scratch) const {
    const Shared shared(*this, scratch);
    list_taps(shared);
    for (int64_t first = 0; first < units; first += round_units) {
      const int64_t count = std::min(round_units, units - first), tiles = layout.tiles();
      parallel_ranges(count * panels, kTileBytes / sizeof(T) / panel_size, [&](int64_t begin, int64_t end) {
        for (int64_t slot = begin; slot < end; ++slot) {
          const auto [bundle, own_panels] = unit(first + slot / panels);
          const int64_t index = own_panels.begin + slot % panels;
          if (index < own_panels.end) pack(layout.panel(bundle, index), shared, shared.weights + slot * panel_size);
        }
      });
      parallel_with_scratch(*this, count * tiles, scratch, [&](int64_t task, const Own& own) {
        const T* weights = shared.weights + task / tiles * panels * panel_size;
        compute(first + task / tiles, layout.tile(task % tiles), weights, bias, shared, own);
      });
    }
  }

 private:
  Layout<T> layout;
  int64_t channels, panels;  // In a patch, and in a unit.
  int64_t panel_size, units, round_units;

  int64_t sums_size(int64_t positions) const { return positions * layout.phases() * layout.width; }

  // Its bundle, and its panels.
  std::pair<int64_t, Range> unit(int64_t index) const {
    const int64_t in_bundle = units / layout.bundles;
    return {index / in_bundle, nth_block(index % in_bundle, panels, layout.panels)};
  }

  void list_taps(const Shared& shared) const {
    int32_t *taps = shared.taps, *steps = shared.steps;
    shared.phase_starts[0] = 0;
    for (int64_t phase = 0; phase < layout.phases(); ++phase) {
      const int32_t* const first = taps;
      for (int64_t row = 0; row < layout.z.taps * layout.y.taps; ++row) {
        const int64_t of_plane = layout.z.phase(row / layout.y.taps), of_row = layout.y.phase(row % layout.y.taps);
        if (of_plane * layout.y.spread + of_row != phase / layout.x.spread) continue;
        for (int64_t column = 0; column < layout.x.taps; ++column) {
          if (layout.x.phase(column) == phase % layout.x.spread) *taps++ = row * layout.x.taps + column;
        }
      }
      shared.phase_starts[phase + 1] = taps - shared.taps;
      const int64_t count = taps - first;
      for (int64_t i = 0; i < count; ++i) steps[i] = layout.tap_offset(first[i]);
      for (int64_t i = count; i < channels * count; ++i) steps[i] = steps[i - count] + layout.channel_pitch;
      steps += channels * count;
    }
  }

  // Calls visit(phase, its taps in `shared.taps`, where its weights for `block` start in a panel).
  template <class Visit>
  void for_each_phase(const Shared& shared, Range block, const Visit& visit) const {
    for (int64_t phase = 0; phase < layout.phases(); ++phase) {
      const Range taps{shared.phase_starts[phase], shared.phase_starts[phase + 1]};
      if (taps.size()) visit(phase, taps, (block.begin * layout.taps() + taps.begin * block.size()) * layout.width);
    }
  }

  void pack(const Panel& panel, const Shared& shared, T* packed) const {
    if (panel.lanes < layout.width) std::fill_n(packed, panel_size, T{0});
    for (int64_t index = 0; index * channels < layout.source_channels; ++index) {
      const Range block = nth_block(index, channels, layout.source_channels);
      for_each_phase(shared, block, [&](int64_t, Range taps, int64_t start) {
        layout.pair_with_weight(panel, block, shared.taps + taps.begin, taps.size(), packed + start, copy_matrix<T>);
      });
    }
  }

  void start_sums(const Panel& panel, const Array& bias, int64_t size, T* sums) const {
    T values[kTileCols<T>] = {};
    if (bias) {
      const ChannelStrides strides{layout.target_channels * bias.strides[0], bias.strides[0]};
      const Matrix<T> lanes = layout.lanes_of(panel, bias.data<T>(), strides, 1, 0);
      for (int64_t lane = 0; lane < panel.lanes; ++lane) values[lane] = lanes(0, lane);
    }
    for (int64_t at = 0, lane = 0, width = layout.width; at < size; at += kLanes<T>) {
      store(sums + at, load(values + lane));
      lane = lane + kLanes<T> < width ? lane + kLanes<T> : 0;
    }
  }

  void compute(int64_t unit_index, const Box& tile, const T* weights, const Array& bias, const Shared& shared,
               const Own& own) const {
    const int64_t bundle = unit(unit_index).first, size = sums_size(tile.positions());
    const Range own_panels = unit(unit_index).second;
    const auto panel = [&](int64_t i) { return layout.panel(bundle, own_panels.begin + i); };
    const auto add_products = choose_accumulate(layout);
    Row* next = own.rows;
    layout.for_each_position(tile, [&](Row row) { *next++ = row; });
    layout.clear_patch(tile, bundle, channels, own.patch);

    for (int64_t index = 0; index * channels < layout.source_channels; ++index) {
      const Range block = nth_block(index, channels, layout.source_channels);
      layout.fill_patch(tile, bundle, block, own.patch);
      for (int64_t i = 0; i < own_panels.size(); ++i) {
        T* const sums = own.sums + i * size;
        if (block.begin == 0) start_sums(panel(i), bias, size, sums);
        for_each_phase(shared, block, [&](int64_t phase, Range taps, int64_t start) {
          add_products(own.patch, own.rows, tile.positions(), shared.steps + channels * taps.begin,
                       block.size() * taps.size(), weights + i * panel_size + start,
                       sums + layout.phase_offset(tile, phase));
        });
        if (block.end == layout.source_channels) {
          layout.pair_with_target(tile, panel(i), sums, [](Matrix<T> to, Matrix<T> from) { copy_matrix<T>(from, to); });
        }
      }
    }
  }
};

// The gradient of the weight. A unit is some panels of a bundle and some source channels, and a task sums one slice of
// the tiles for one unit. Slices depend on shapes alone and are added in order, so the bits are always the same.
template <class T>
class WeightGradient {
 public:
  explicit WeightGradient(const Layout<T>& given) : layout(given) {
    constexpr int64_t kMostTasks = 64;
    const int64_t most_channels = std::min(2 * kDepth / layout.taps(), kMostChannels / layout.element);
    channels = equal_share(layout.source_channels, most_channels);
    panels = equal_share(layout.panels, kMostChannels / layout.width);
    panel_size = channels * layout.taps() * layout.width;
    layout.cut(positions_that_fit(layout, channels, panels));
    units = layout.bundles * ceil_div(layout.panels, panels) * ceil_div(layout.source_channels, channels);
    const int64_t fitting = std::clamp<int64_t>(kRoundBytes / sizeof(T) / (panels * panel_size), 1, kMostTasks);
    const auto tasks = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(fitting)));
    slices = std::clamp<int64_t>(tasks / units, 1, layout.tiles());
    round_units = std::min(units, tasks / slices);
  }

  struct Shared {
    T* sums;  // By unit, slice, panel, channel, tap and lane.
    int32_t* taps;
    Row* rows;  // By channel and tap.

    Shared(const WeightGradient& pass, auto& scratch)
        : sums(scratch.template take<T>(pass.most_tasks() * pass.panels * pass.panel_size)),
          taps(scratch.template take<int32_t>(pass.layout.taps())),
          rows(scratch.template take<Row>(pass.channels * pass.layout.taps())) {}
  };

  struct Own {
    T *patch, *grads;
    int32_t* steps;

    Own(const WeightGradient& pass, auto& scratch)
        : patch(scratch.template take<T>(pass.channels * pass.layout.channel_pitch)),
          grads(scratch.template take<T>(pass.layout.tile_positions() * pass.layout.width)),
          steps(scratch.template take<int32_t>(pass.layout.tile_positions())) {}
  };

  int64_t most_tasks() const { return round_units * slices; }

  void run(Scratch scratch) const {
    const Shared shared(*this, scratch);
    list_rows(shared);
    const int64_t task_size = panels * panel_size, tiles = layout.tiles();
    for (int64_t first = 0; first < units; first += round_units) {
      const int64_t count = std::min(round_units, units - first);
      parallel_with_scratch(*this, count * slices, scratch, [&](int64_t task, const Own& own) {
        T* const sums = shared.sums + task * task_size;
        std::fill_n(sums, task_size, T{0});
        const int64_t slice = task % slices;
        for (int64_t tile = slice * tiles / slices; tile < (slice + 1) * tiles / slices; ++tile) {
          add_tile(unit(first + task / slices), layout.tile(tile), sums, shared, own);
        }
      });
      parallel_ranges(count * panels, kTileBytes / sizeof(T) / (slices * panel_size), [&](int64_t begin, int64_t end) {
        for (int64_t slot = begin; slot < end; ++slot) {
          T* const sums = shared.sums + slot / panels * slices * task_size + slot % panels * panel_size;
          finish(unit(first + slot / panels), slot % panels, sums, shared);
        }
      });
    }
  }

 private:
  Layout<T> layout;
  int64_t channels, panels;  // In a unit.
  int64_t panel_size, units, round_units, slices;

  struct Unit {
    int64_t bundle;
    Range panels, channels;
  };

  Unit unit(int64_t index) const {
    const int64_t across = ceil_div(layout.source_channels, channels), down = ceil_div(layout.panels, panels);
    return {index / across / down, nth_block(index / across % down, panels, layout.panels),
            nth_block(index % across, channels, layout.source_channels)};
  }

  void list_rows(const Shared& shared) const {
    const int64_t taps = layout.taps();
    std::iota(shared.taps, shared.taps + taps, 0);
    for (int64_t i = 0; i < channels * taps; ++i) {
      const int64_t offset = i < taps ? layout.tap_offset(i) : shared.rows[i - taps].in_patch + layout.channel_pitch;
      shared.rows[i] = {static_cast<int32_t>(offset), static_cast<int32_t>(i * layout.width)};
    }
  }

  void add_tile(const Unit& unit, const Box& tile, T* sums, const Shared& shared, const Own& own) const {
    const int64_t positions = tile.positions(), depth = equal_share(positions, kDepth);
    const auto add_products = choose_accumulate(layout);
    int32_t* next = own.steps;
    layout.for_each_position(tile, [&](Row row) { *next++ = row.in_patch; });
    layout.clear_patch(tile, unit.bundle, channels, own.patch);
    layout.fill_patch(tile, unit.bundle, unit.channels, own.patch);

    for (int64_t index = unit.panels.begin; index < unit.panels.end; ++index, sums += panel_size) {
      const Panel panel = layout.panel(unit.bundle, index);
      if (panel.lanes < layout.width) std::fill_n(own.grads, positions * layout.width, T{0});
      layout.pair_with_target(tile, panel, own.grads, copy_matrix<T>);
      for (int64_t k = 0; k < positions; k += depth) {
        add_products(own.patch, shared.rows, unit.channels.size() * layout.taps(), own.steps + k,
                     std::min(depth, positions - k), own.grads + k * layout.width, sums);
      }
    }
  }

  // Adds up the slices of one panel, and writes it out.
  void finish(const Unit& unit, int64_t panel, T* sums, const Shared& shared) const {
    if (panel >= unit.panels.size()) return;
    for (int64_t slice = 1; slice < slices; ++slice) {
      const T* more = sums + slice * panels * panel_size;
      for (int64_t i = 0; i < panel_size; i += kLanes<T>) store(sums + i, load(sums + i) + load(more + i));
    }
    layout.pair_with_weight(layout.panel(unit.bundle, unit.panels.begin + panel), unit.channels, shared.taps,
                            layout.taps(), sums, [](Matrix<T> to, Matrix<T> from) { copy_matrix<T>(from, to); });
  }
};

template <class Pass, class T>
int64_t scratch_bytes(const Layout<T>& layout) {
  if (layout.taps() > kMostTaps || layout.z.spread > kMostPhases / (layout.y.spread * layout.x.spread)) return 0;
  return scratch_of(Pass(layout));
}

// The scratch for `general_convolve` or for `general_weight_gradient`, or 0 if it should not be used.
int64_t general_scratch(Ints stride, Ints padding, Ints dilation, int64_t groups, bool transposed, bool for_weight,
                        int64_t itemsize, Ints source, Ints weight, Ints target) {
  return with_float_type(itemsize == 4 ? DType::Float32 : DType::Float64, [&]<class T>(T) {
    const Layout<T> layout(stride, padding, dilation, groups, transposed, outline(source), outline(weight),
                           outline(target));
    return for_weight ? scratch_bytes<WeightGradient<T>>(layout) : scratch_bytes<Convolve<T>>(layout);
  });
}

void general_convolve(Ints stride, Ints padding, Ints dilation, int64_t groups, bool transposed, Array x,
                      Array weight, Array bias, Array out, Scratch scratch) {
  with_float_type(x.dtype, [&]<class T>(T) {
    Convolve<T>({stride, padding, dilation, groups, transposed, x, weight, out}).run(bias, scratch);
  });
}

void general_weight_gradient(Ints stride, Ints padding, Ints dilation, int64_t groups, Array x, Array grad, Array out,
                             Scratch scratch) {
  with_float_type(x.dtype, [&]<class T>(T) {
    WeightGradient<T>({stride, padding, dilation, groups, false, x, out, grad}).run(scratch);
  });
}

RUSHLIGHT_KERNEL(general_scratch);
RUSHLIGHT_KERNEL(general_convolve);
RUSHLIGHT_KERNEL(general_weight_gradient);

}  // namespace
}  // namespace convolution
}  // namespace rushlight
