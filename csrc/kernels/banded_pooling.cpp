// Pooling by small windows of one size, a band of channels at a time (see bands.h). pooling.cpp takes all other cases.
//
// A task is a tile of windows. Going backward, it owns the pixels from its first window's corner to the next tile's,
// and also visits the earlier windows that reach them. So tasks never race, and each pixel adds its windows in order.
#include <limits>

#include "kernels/bands.h"
#include "kernels/bind.h"
#include "kernels/passes.h"
#include "kernels/pooling_windows.h"
#include "kernels/simd.h"

namespace rushlight {
namespace {

template <class T>
class Pooling {
 public:
  Pooling(const Window& window, bool backward, const Array& full_array, const Array& pooled_array)
      : window(window), full(full_array, 2), pooled(pooled_array, 2) {
    constexpr int64_t kTilePixels = 1280;
    const Pair stride = window.stride, reach = window.reach();
    Pair extent = pooled.size;
    if (backward) {  // Pixels that no window reaches need an owner too.
      extent = {ceil_div(full.size.y + window.padding.y, stride.y), ceil_div(full.size.x + window.padding.x, stride.x)};
      earlier = {(reach.y - 1) / stride.y, (reach.x - 1) / stride.x};
    }
    tiling = Tiling(full.count, extent, kTilePixels / stride.y / stride.x, 2 * ceil_div(reach.y, stride.y));
  }

  struct Shared {
    Shared(const Pooling&, auto&) {}
  };

  struct Own {
    T *full, *pooled, *places;

    Own(const Pooling& pass, auto& scratch)
        : full(scratch.template take<T>(pass.pixels_under(pass.most_windows()).area() * kBand<T>)),
          pooled(scratch.template take<T>(pass.most_windows().area() * kBand<T>)),
          places(scratch.template take<T>(pass.most_windows().area() * kBand<T>)) {}
  };

  int64_t most_tasks() const { return tiling.count() * units(); }

  // One band of a tile in one image.
  struct Piece {
    Site site;  // Of the first window, among the pooled pixels.
    Patch<T> full, pooled, places;
  };

  // Calls fill(piece) to make its `pooled` from its `full`.
  template <class Fill>
  void forward(T padding, const Scratch& scratch, const Fill& fill) const {
    for_each_piece(scratch, [&](const Tile&, const Piece& piece) {
      const Site site = piece.site;
      read_patch(full, {site.image, site.channel, window.corner(site.corner.y, site.corner.x)}, piece.full, padding);
      fill(piece);
      write_patch(pooled, site, piece.pooled);
    });
  }

  // Calls spread(piece) to add its `pooled` to its `full`.
  template <class Spread>
  void backward(const Scratch& scratch, const Spread& spread) const {
    for_each_piece(scratch, [&](const Tile& tile, const Piece& piece) {
      read_patch(pooled, piece.site, piece.pooled);
      std::fill_n(piece.full.data, piece.full.size.area() * kBand<T>, T{0});
      spread(piece);

      const Pair first = window.corner(tile.y.begin, tile.x.begin), last = window.corner(tile.y.end, tile.x.end);
      const Pair begin{std::max<int64_t>(first.y, 0), std::max<int64_t>(first.x, 0)};
      const Pair corner = window.corner(piece.site.corner.y, piece.site.corner.x);
      Images<T> owned = full;
      owned.data = full.at(0, 0, begin.y, begin.x);
      owned.size = {std::clamp(last.y, begin.y, full.size.y) - begin.y,
                    std::clamp(last.x, begin.x, full.size.x) - begin.x};
      write_patch(owned, {piece.site.image, piece.site.channel, {corner.y - begin.y, corner.x - begin.x}}, piece.full);
    });
  }

  // Calls visit(a window's place among all, its offset in `pooled`, its first pixel in `full`).
  template <class Visit>
  void for_each_window(const Piece& piece, const Visit& visit) const {
    const Pair first = piece.site.corner, count = windows_inside(piece), stride = window.stride;
    const Patch<T> pixels = piece.full, results = piece.pooled;
    for (int64_t y = 0; y < count.y; ++y) {
      for (int64_t x = 0; x < count.x; ++x) {
        visit(Pair{first.y + y, first.x + x}, results.at(y, x) - results.data, pixels.at(y * stride.y, x * stride.x));
      }
    }
  }

  // Calls visit(an element of `places`, the same in the piece).
  template <class Visit>
  void pair_places(const Images<uint8_t> places, const Piece& piece, const Visit& visit) const {
    const Site site = piece.site;
    const Pair count = windows_inside(piece);
    const int64_t lanes = std::min<int64_t>(kBand<T>, places.channels - site.channel);
    for (int64_t y = 0; y < count.y; ++y) {
      uint8_t* __restrict const row = places.at(site.image, site.channel, site.corner.y + y, site.corner.x);
      T* __restrict const pixels = piece.places.at(y, 0);
      if (places.channel_stride == 1 && lanes == kBand<T>) {
        for (int64_t x = 0; x < count.x; ++x) {
          uint8_t* const band = row + x * places.stride.x;
#pragma GCC unroll 1
          for (int lane = 0; lane < kBand<T>; ++lane) visit(band[lane], pixels[x * kBand<T> + lane]);
        }
        continue;
      }
      for (int64_t lane = 0; lane < lanes; ++lane) {
        uint8_t* const line = row + lane * places.channel_stride;
#pragma GCC unroll 4
        for (int64_t x = 0; x < count.x; ++x) visit(line[x * places.stride.x], pixels[x * kBand<T> + lane]);
      }
    }
  }

 private:
  static constexpr int64_t kUnitChannels = 128;  // In a task.
  Window window;
  Images<T> full, pooled;
  Pair earlier{0, 0};  // The windows before a tile that reach into it.
  Tiling tiling;

  int64_t units() const { return ceil_div(full.channels, kUnitChannels); }
  Pair most_windows() const { return {tiling.size.y + earlier.y, tiling.size.x + earlier.x}; }

  Pair pixels_under(Pair windows) const {
    const Pair stride = window.stride, reach = window.reach();
    return {(windows.y - 1) * stride.y + std::max(reach.y, stride.y),
            (windows.x - 1) * stride.x + std::max(reach.x, stride.x)};
  }

  Pair windows_inside(const Piece& piece) const {
    const Pair first = piece.site.corner, size = piece.pooled.size;
    const Pair count{std::min(size.y, pooled.size.y - first.y), std::min(size.x, pooled.size.x - first.x)};
    return count.x > 0 ? count : Pair{0, 0};
  }

  template <class Body>
  void for_each_piece(const Scratch& scratch, const Body& body) const {
    parallel_with_scratch(*this, most_tasks(), scratch, [&](int64_t task, const Own& own) {
      const Tile tile = tiling[task / units()];
      const Range channels = nth_block(task % units(), kUnitChannels, full.channels);
      const Pair first{std::max<int64_t>(tile.y.begin - earlier.y, 0), std::max<int64_t>(tile.x.begin - earlier.x, 0)};
      const Pair count{tile.y.end - first.y, tile.x.end - first.x};
      const Patch<T> pixels{own.full, pixels_under(count)};
      for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
        for (int64_t channel = channels.begin; channel < channels.end; channel += kBand<T>) {
          body(tile, Piece{{image, channel, first}, pixels, {own.pooled, count}, {own.places, count}});
        }
      }
    });
  }
};

// Calls visit(its place in the window, the offset of its vector from the window's first) for each tap.
template <class T, class Visit>
RUSHLIGHT_INLINE void for_each_tap(const Window& window, int64_t patch_width, const Visit& visit) {
  const int64_t down = window.dilation.y * patch_width * kBand<T>, across = window.dilation.x * kBand<T>;
  Vec<T> place{};
  for (int64_t y = 0; y < window.size.y; ++y) {
    for (int64_t x = 0; x < window.size.x; ++x, place += 1) visit(place, y * down + x * across);
  }
}

template <class T>
RUSHLIGHT_INLINE void add_to(T* total, Vec<T> term) {
  store(total, load(total) + term);
}

void banded_max_pool2d(Ints size, Ints stride, Ints padding, Ints dilation, Array x, Array out, Array places,
                       Scratch scratch) {
  with_float_type(x.dtype, [&]<class T>(T) {
    constexpr T kLeast = -std::numeric_limits<T>::infinity();
    const Pooling<T> pass({size, stride, padding, dilation}, false, x, out);
    pass.forward(kLeast, scratch, [&](const auto piece) {
      const Window window(size, stride, padding, dilation);
      pass.for_each_window(piece, [&](Pair index, int64_t result, const T* pixels) {
        Vec<T> best[kBandVectors], winner[kBandVectors];
        const T first = window.first_place_inside(window.corner(index.y, index.x));
        for_each_vector<T>([&](int v, int) { best[v] = splat(kLeast), winner[v] = splat(first); });
        for_each_tap<T>(window, piece.full.size.x, [&](Vec<T> place, int64_t offset) {
          for_each_vector<T>([&](int v, int lane) {
            const Vec<T> value = load(pixels + offset + lane);
            const auto wins = (value > best[v]) | (value != value);  // The first of equal values, and the last NaN.
            best[v] = wins ? value : best[v], winner[v] = wins ? place : winner[v];
          });
        });
        for_each_vector<T>([&](int v, int lane) {
          store(piece.pooled.data + result + lane, best[v]), store(piece.places.data + result + lane, winner[v]);
        });
      });
      pass.pair_places({places, 2}, piece, [](uint8_t& to, T place) { to = static_cast<uint8_t>(place); });
    });
  });
}

void banded_max_pool2d_backward(Ints size, Ints stride, Ints padding, Ints dilation, Array grad, Array places,
                                Array out, Scratch scratch) {
  with_float_type(grad.dtype, [&]<class T>(T) {
    const Pooling<T> pass({size, stride, padding, dilation}, true, out, grad);
    pass.backward(scratch, [&](const auto piece) {
      const Window window(size, stride, padding, dilation);
      pass.pair_places({places, 2}, piece, [](uint8_t place, T& to) { to = place; });
      pass.for_each_window(piece, [&](Pair, int64_t result, T* pixels) {
        Vec<T> incoming[kBandVectors], winner[kBandVectors];
        for_each_vector<T>([&](int v, int lane) {
          incoming[v] = load(piece.pooled.data + result + lane), winner[v] = load(piece.places.data + result + lane);
        });
        for_each_tap<T>(window, piece.full.size.x, [&](Vec<T> place, int64_t offset) {
          for_each_vector<T>([&](int v, int lane) {
            add_to(pixels + offset + lane, winner[v] == place ? incoming[v] : Vec<T>{});
          });
        });
      });
    });
  });
}

void banded_avg_pool2d(Ints size, Ints stride, Ints padding, bool count_include_pad, int64_t divisor, Array x,
                       Array out, Scratch scratch) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const Pooling<T> pass({size, stride, padding, kUndilated}, false, x, out);
    pass.forward(0, scratch, [&](const auto piece) {
      const Window window(size, stride, padding, kUndilated);
      const Pair limit = Images<T>(x, 2).size;
      pass.for_each_window(piece, [&](Pair index, int64_t result, const T* pixels) {
        Vec<T> sums[kBandVectors] = {};
        for_each_tap<T>(window, piece.full.size.x, [&](Vec<T>, int64_t offset) {
          for_each_vector<T>([&](int v, int lane) { sums[v] += load(pixels + offset + lane); });
        });
        const T by = divisor ? divisor : window.count(index, limit, count_include_pad);
        for_each_vector<T>([&](int v, int lane) { store(piece.pooled.data + result + lane, sums[v] / by); });
      });
    });
  });
}

void banded_avg_pool2d_backward(Ints size, Ints stride, Ints padding, bool count_include_pad, int64_t divisor,
                                Array grad, Array out, Scratch scratch) {
  with_float_type(grad.dtype, [&]<class T>(T) {
    const Pooling<T> pass({size, stride, padding, kUndilated}, true, out, grad);
    pass.backward(scratch, [&](const auto piece) {
      const Window window(size, stride, padding, kUndilated);
      const Pair limit = Images<T>(out, 2).size;
      pass.for_each_window(piece, [&](Pair index, int64_t result, T* pixels) {
        Vec<T> shares[kBandVectors];
        const T by = divisor ? divisor : window.count(index, limit, count_include_pad);
        for_each_vector<T>([&](int v, int lane) { shares[v] = load(piece.pooled.data + result + lane) / by; });
        for_each_tap<T>(window, piece.full.size.x, [&](Vec<T>, int64_t offset) {
          for_each_vector<T>([&](int v, int lane) { add_to(pixels + offset + lane, shares[v]); });
        });
      });
    });
  });
}

// For any of the above.
int64_t banded_pooling_scratch(Ints size, Ints stride, Ints padding, Ints dilation, bool backward, int64_t itemsize,
                               Ints full, Ints pooled) {
  return with_float_type(itemsize == 4 ? DType::Float32 : DType::Float64, [&]<class T>(T) {
    return scratch_of(Pooling<T>({size, stride, padding, dilation}, backward, outline(full), outline(pooled)));
  });
}

}  // namespace

RUSHLIGHT_KERNEL(banded_pooling_scratch);
RUSHLIGHT_KERNEL(banded_max_pool2d);
RUSHLIGHT_KERNEL(banded_max_pool2d_backward);
RUSHLIGHT_KERNEL(banded_avg_pool2d);
RUSHLIGHT_KERNEL(banded_avg_pool2d_backward);

}  // namespace rushlight
