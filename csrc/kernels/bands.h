// Copies between images of any layout and small patches that have their channels last.
//
// A *band* is as many adjacent channels as fill a cache line. In a patch each pixel is one band, so a kernel that works
// across channels needs no shuffles and no tests for padding, and is the same for every layout. The change of layout
// happens in the cache, on data that had to be read anyway.
#pragma once

#include <array>

#include "kernels/images.h"
#include "kernels/simd.h"

namespace rushlight {

template <class T>
inline constexpr int kBand = 64 / sizeof(T);
inline constexpr int kBandVectors = 64 / kVectorBytes;

// Calls body(its number, its first lane) for each vector of a band.
template <class T, class Body>
RUSHLIGHT_INLINE void for_each_vector(const Body& body) {
#pragma GCC unroll 4
  for (int v = 0; v < kBandVectors; ++v) body(v, v * kLanes<T>);
}

template <class T>
struct Patch {
  T* data;
  Pair size;

  T* at(int64_t y, int64_t x) const { return data + (y * size.x + x) * kBand<T>; }
};

// Where a patch lies: its image, its first channel and its first pixel. It may reach beyond the image on any side.
struct Site {
  int64_t image, channel;
  Pair corner;
};

// Pixels outside the image get `padding`. Lanes beyond the last channel repeat it.
template <class T>
void read_patch(const Images<T>& images, const Site& site, const Patch<T>& patch, T padding = 0);

// Writes what lies inside the image.
template <class T>
void write_patch(const Images<T>& images, const Site& site, const Patch<T>& patch);

// A band of an array with one value for each channel, such as a bias. Zeros stand for what is absent.
template <class T>
std::array<T, kBand<T>> band_of(const Array& values, int64_t channel) {
  std::array<T, kBand<T>> band{};
  for (int64_t lane = 0; values && lane < std::min<int64_t>(kBand<T>, values.shape[0] - channel); ++lane) {
    band[lane] = values.data<T>()[(channel + lane) * values.strides[0]];
  }
  return band;
}

}  // namespace rushlight
