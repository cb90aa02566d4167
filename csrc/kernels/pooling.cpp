// Max pooling and average pooling over two dimensions, for any window. banded_pooling.cpp is faster for most.
//
// A task takes whole planes, so overlapping windows never race. It takes them a *band* of channels at a time, which
// its innermost loops run across. A band is one channel unless that would waste most of each cache line or vector.
#include <array>
#include <limits>
#include <type_traits>

#include "kernels/bind.h"
#include "kernels/parallel.h"
#include "kernels/pooling_windows.h"
#include "kernels/simd.h"

namespace rushlight {
namespace {

constexpr int64_t kTaskElements = 1 << 15;
constexpr int64_t kBlock = 1024;  // Results whose running state fits the stack and the first cache.
constexpr int64_t kBand = 64;

using One = std::integral_constant<int64_t, 1>;

template <class Count>
struct Band {
  int64_t image, channel;
  Count count;
};

template <class T>
bool has_channels_last(const Images<T>& images) {
  return images.channels > 1 && images.channel_stride == 1;
}

// Calls body(band). A band of one channel has a constant count, so that the loops across it vanish.
template <class T, class Body>
void parallel_bands(const Images<T>& images, bool wide, const Body& body) {
  const int64_t size = wide ? std::min(kBand, images.channels) : 1, bands = ceil_div(images.channels, size);
  parallel_ranges(images.count * bands, kTaskElements / (size * images.size.area()), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / bands, channel = index % bands * size;
      if (wide) {
        body(Band<int64_t>{image, channel, std::min(size, images.channels - channel)});
      } else {
        body(Band<One>{image, channel, {}});
      }
    }
  });
}

template <class T, class Count>
void clear(const Images<T>& images, const Band<Count>& band) {
  T* const start = images.at(band.image, band.channel);
  const Pair size = images.size, stride = images.stride;
  if (band.count == 1 && stride.x == 1 && stride.y == size.x) return void(std::fill_n(start, size.area(), T{0}));
  for (int64_t y = 0; y < size.y; ++y) {
    for (int64_t x = 0; x < size.x; ++x) {
      for (int64_t i = 0; i < band.count; ++i) start[y * stride.y + x * stride.x + i * images.channel_stride] = 0;
    }
  }
}

// Calls body(step) with a constant for the common steps, whose loops the compiler can then vectorize.
template <class Body>
void with_step(int64_t step, const Body& body) {
  if (step == 1) return body(One{});
  if (step == 2) return body(std::integral_constant<int64_t, 2>{});
  body(step);
}

// Calls body(T{}, Place{}) for the types of the values and of the places in their windows.
template <class Body>
void with_value_and_place_types(const Array& values, const Array& places, const Body& body) {
  with_float_type(values.dtype, [&](auto value) {
    if (places.dtype == DType::UInt8) return body(value, uint8_t{});
    if (places.dtype == DType::Int16) return body(value, int16_t{});
    throw std::logic_error("max pooling takes places of uint8 or int16");
  });
}

// The winners so far in a block of windows. Places are kept as T, so that one comparison selects both.
template <class T>
struct Winners {
  T values[kBlock], places[kBlock];

  void start(const Window& window, Pair corner, Pair count) {
    std::fill_n(values, count.area(), -std::numeric_limits<T>::infinity());
    for (int64_t x = 0; x < count.x; ++x) places[x] = window.first_place_inside({0, corner.x + x * window.stride.x});
    for (int64_t y = count.y - 1; y >= 0; --y) {
      const T above = window.first_place_inside({corner.y + y * window.stride.y, 0});
      for (int64_t x = 0; x < count.x; ++x) places[y * count.x + x] = places[x] + above;
    }
  }

  // The first of equal values wins, and the last NaN.
  void challenge(int64_t first, int64_t count, const T* __restrict from, auto step, T place) {
    for (int64_t i = 0; i < count; ++i) {
      const T value = from[i * step], best = values[first + i], best_place = places[first + i];
      const bool wins = (value > best) | (value != value);
      values[first + i] = wins ? value : best;
      places[first + i] = wins ? place : best_place;
    }
  }

  // The block is some rows and columns of one plane.
  void find_in_plane(const Window& window, const Images<T>& input, const T* plane, Pair corner, Pair count) {
    start(window, corner, count);
    for (int64_t tap_y = 0; tap_y < window.size.y; ++tap_y) {
      const int64_t top = corner.y + tap_y * window.dilation.y;
      const Range rows = steps_inside(top, window.stride.y, count.y, input.size.y);
      for (int64_t tap_x = 0; tap_x < window.size.x; ++tap_x) {
        const int64_t left = corner.x + tap_x * window.dilation.x;
        const Range columns = steps_inside(left, window.stride.x, count.x, input.size.x);
        const int64_t across = (left + columns.begin * window.stride.x) * input.stride.x;
        with_step(window.stride.x * input.stride.x, [&](auto step) {
          for (int64_t y = rows.begin; y < rows.end; ++y) {
            const T* from = plane + (top + y * window.stride.y) * input.stride.y + across;
            challenge(y * count.x + columns.begin, columns.size(), from, step, tap_y * window.size.x + tap_x);
          }
        });
      }
    }
  }

  // The block is one window of each of `count` planes.
  void find_in_band(const Window& window, const Images<T>& input, const T* plane, Pair corner, int64_t count) {
    const Range rows = steps_inside(corner.y, window.dilation.y, window.size.y, input.size.y);
    const Range columns = steps_inside(corner.x, window.dilation.x, window.size.x, input.size.x);
    start(window, corner, {1, 1});
    std::fill_n(values + 1, count - 1, values[0]);
    std::fill_n(places + 1, count - 1, places[0]);
    with_step(input.channel_stride, [&](auto step) {
      for (int64_t tap_y = rows.begin; tap_y < rows.end; ++tap_y) {
        const T* row = plane + (corner.y + tap_y * window.dilation.y) * input.stride.y;
        for (int64_t tap_x = columns.begin; tap_x < columns.end; ++tap_x) {
          const T* from = row + (corner.x + tap_x * window.dilation.x) * input.stride.x;
          challenge(0, count, from, step, tap_y * window.size.x + tap_x);
        }
      }
    });
  }
};

template <class From, class To>
void store_block(const From* __restrict from, Pair count, To* __restrict to, Pair stride) {
  with_step(stride.x, [=](auto step) {
    for (int64_t y = 0; y < count.y; ++y) {
      for (int64_t x = 0; x < count.x; ++x) to[y * stride.y + x * step] = static_cast<To>(from[y * count.x + x]);
    }
  });
}

void max_pool2d(Ints size, Ints stride, Ints padding, Ints dilation, Array x, Array out, Array out_places) {
  const Window window(size, stride, padding, dilation);
  with_value_and_place_types(x, out_places, [&]<class T, class Place>(T, Place) {
    const Images<T> input(x, 2), output(out, 2);
    const Images<Place> places(out_places, 2);
    const bool wide = has_channels_last(input) || output.size.x < std::min<int64_t>(input.channels, kLanes<T>);
    const int64_t width = wide ? 1 : std::min(output.size.x, kBlock), height = wide ? 1 : kBlock / width;
    parallel_bands(input, wide, [&](auto band) {
      Winners<T> winners;
      const T* plane = input.at(band.image, band.channel);
      for (int64_t top = 0; top < output.size.y; top += height) {
        for (int64_t left = 0; left < output.size.x; left += width) {
          Pair count{std::min(height, output.size.y - top), std::min(width, output.size.x - left)};
          if (wide) {
            count.x = band.count;
            winners.find_in_band(window, input, plane, window.corner(top, left), count.x);
          } else {
            winners.find_in_plane(window, input, plane, window.corner(top, left), count);
          }
          const auto write = [&](const T* from, const auto& to) {
            const Pair steps = wide ? Pair{0, to.channel_stride} : to.stride;
            store_block(from, count, to.at(band.image, band.channel, top, left), steps);
          };
          write(winners.values, output);
          write(winners.places, places);
        }
      }
    });
  });
}

void max_pool2d_backward(Ints size, Ints stride, Ints padding, Ints dilation, Array grad, Array in_places, Array out) {
  const Window window(size, stride, padding, dilation);
  const auto locate = [&](int64_t place) {
    return Pair{place / window.size.x * window.dilation.y, place % window.size.x * window.dilation.x};
  };
  std::array<Pair, 256> located;  // Spares small windows a division for each element.
  const int64_t known = std::min<int64_t>(window.size.area(), located.size());
  for (int64_t place = 0; place < known; ++place) located[place] = locate(place);

  with_value_and_place_types(grad, in_places, [&]<class T, class Place>(T, Place) {
    const Images<T> grads(grad, 2), output(out, 2);
    const Images<Place> places(in_places, 2);
    parallel_bands(output, has_channels_last(output), [&](auto band) {
      clear(output, band);
      T* const plane = output.at(band.image, band.channel);
      for (int64_t y = 0; y < grads.size.y; ++y) {
        for (int64_t x = 0; x < grads.size.x; ++x) {
          const Pair corner = window.corner(y, x);
          const T* from = grads.at(band.image, band.channel, y, x);
          const Place* winners = places.at(band.image, band.channel, y, x);
          for (int64_t i = 0; i < band.count; ++i) {
            const int64_t place = static_cast<uint16_t>(winners[i * places.channel_stride]);
            const Pair within = place < known ? located[place] : locate(place);
            const int64_t row = corner.y + within.y, column = corner.x + within.x;
            // A dilated window can miss the image altogether.
            if (row < 0 || row >= output.size.y || column < 0 || column >= output.size.x) continue;
            T* const to = plane + row * output.stride.y + column * output.stride.x;
            to[i * output.channel_stride] += from[i * grads.channel_stride];
          }
        }
      }
    });
  });
}

// The elements that one window covers along one dimension, and how many it counts as.
struct Span : Range {
  int64_t counted;
};

struct AverageWindow {
  Ints size, stride, padding, scale;
  bool count_include_pad;
  int64_t divisor;  // Or 0, to divide by the count.

  Span span(int dim, int64_t index, int64_t limit) const {
    const int64_t start = index * stride[dim];
    const int64_t begin = start / scale[dim] - padding[dim];
    const int64_t end = std::min(ceil_div(start + size[dim], scale[dim]) - padding[dim], limit + padding[dim]);
    const Range inside{std::max<int64_t>(begin, 0), std::min(end, limit)};
    return {inside, count_include_pad ? end - begin : inside.size()};
  }

  // Calls visit(the window's first element in `full`, its size, its element in `pooled`, its divisor) for one plane.
  template <class T, class Visit>
  void for_each(const Images<T>& full, const Images<T>& pooled, int64_t image, int64_t channel,
                const Visit& visit) const {
    Span columns[kBlock];
    T* const plane = full.at(image, channel);
    for (int64_t left = 0; left < pooled.size.x; left += kBlock) {
      const int64_t width = std::min(kBlock, pooled.size.x - left);
      for (int64_t x = 0; x < width; ++x) columns[x] = span(1, left + x, full.size.x);
      for (int64_t y = 0; y < pooled.size.y; ++y) {
        const Span rows = span(0, y, full.size.y);
        T* const results = pooled.at(image, channel, y, left);
        for (int64_t x = 0; x < width; ++x) {
          visit(plane + rows.begin * full.stride.y + columns[x].begin * full.stride.x,
                Pair{rows.size(), columns[x].size()}, results + x * pooled.stride.x,
                static_cast<T>(divisor ? divisor : rows.counted * columns[x].counted));
        }
      }
    }
  }
};

void avg_pool2d(Ints size, Ints stride, Ints padding, Ints scale, bool count_include_pad, int64_t divisor, Array x,
                Array out) {
  const AverageWindow window{size, stride, padding, scale, count_include_pad, divisor};
  with_float_type(x.dtype, [&]<class T>(T) {
    const Images<T> input(x, 2), output(out, 2);
    parallel_bands(input, has_channels_last(input), [&](auto band) {
      window.for_each(input, output, band.image, band.channel, [&](const T* corner, Pair count, T* to, T by) {
        T sums[kBand];
        for (int64_t i = 0; i < band.count; ++i) sums[i] = 0;
        for (int64_t row = 0; row < count.y; ++row) {
          for (int64_t column = 0; column < count.x; ++column) {
            const T* from = corner + row * input.stride.y + column * input.stride.x;
            for (int64_t i = 0; i < band.count; ++i) sums[i] += from[i];
          }
        }
        for (int64_t i = 0; i < band.count; ++i) to[i * output.channel_stride] = sums[i] / by;
      });
    });
  });
}

void avg_pool2d_backward(Ints size, Ints stride, Ints padding, Ints scale, bool count_include_pad, int64_t divisor,
                         Array grad, Array out) {
  const AverageWindow window{size, stride, padding, scale, count_include_pad, divisor};
  with_float_type(grad.dtype, [&]<class T>(T) {
    const Images<T> grads(grad, 2), output(out, 2);
    parallel_bands(output, has_channels_last(output), [&](auto band) {
      clear(output, band);
      window.for_each(output, grads, band.image, band.channel, [&](T* corner, Pair count, const T* from, T by) {
        T shares[kBand];
        for (int64_t i = 0; i < band.count; ++i) shares[i] = from[i * grads.channel_stride] / by;
        for (int64_t row = 0; row < count.y; ++row) {
          for (int64_t column = 0; column < count.x; ++column) {
            T* to = corner + row * output.stride.y + column * output.stride.x;
            for (int64_t i = 0; i < band.count; ++i) to[i] += shares[i];
          }
        }
      });
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(max_pool2d);
RUSHLIGHT_KERNEL(max_pool2d_backward);
RUSHLIGHT_KERNEL(avg_pool2d);
RUSHLIGHT_KERNEL(avg_pool2d_backward);

}  // namespace rushlight
