#include "kernels/bands.h"

#include <cstring>

#include "kernels/transpose.h"

namespace rushlight {
namespace {

// The rectangle that a patch shares with the image.
template <class T>
struct Overlap {
  Range rows, columns;  // Of the patch.
  int64_t channels, channel_stride;
  bool is_last;  // Of the bands.
  Pair stride;
  T *in_image = nullptr, *in_patch = nullptr;
  int64_t patch_pitch;

  Overlap(const Images<T>& images, const Site& site, const Patch<T>& patch)
      : rows(inside(site.corner.y, patch.size.y, images.size.y)),
        columns(inside(site.corner.x, patch.size.x, images.size.x)),
        channels(std::min<int64_t>(kBand<T>, images.channels - site.channel)),
        channel_stride(images.channel_stride),
        is_last(site.channel + kBand<T> >= images.channels),
        stride(images.stride),
        patch_pitch(patch.size.x * kBand<T>) {
    if (!rows.size() || !columns.size()) return;
    in_image = images.at(site.image, site.channel, site.corner.y + rows.begin, site.corner.x + columns.begin);
    in_patch = patch.at(rows.begin, columns.begin);
  }

  static Range inside(int64_t start, int64_t count, int64_t limit) {
    return {std::clamp<int64_t>(-start, 0, count), std::clamp<int64_t>(limit - start, 0, count)};
  }

  int64_t channel_offset(int64_t lane) const { return std::min(lane, channels - 1) * channel_stride; }
};

template <bool kReads, class T>
RUSHLIGHT_INLINE void transfer(T* in_image, T* in_patch, int64_t count) {
  std::memcpy(kReads ? in_patch : in_image, kReads ? in_image : in_patch, count * sizeof(T));
}

// For `length` adjacent elements of each channel, at least a vector of them. They may be several rows of the patch.
template <bool kReads, class T>
void transpose_run(const Overlap<T> overlap, T* in_image, T* in_patch, int64_t length) {
  constexpr int kSide = kLanes<T>;
  const int64_t width = overlap.columns.size(), gap = overlap.patch_pitch - width * kBand<T>;
  for (int64_t first = 0; first < (kReads ? kBand<T> : overlap.channels); first += kSide) {
    int64_t offsets[kSide];
    for (int i = 0; i < kSide; ++i) offsets[i] = overlap.channel_offset(first + i);
    T* pixel = in_patch + first;
    int64_t column = 0;
    for (int64_t done = 0; done < length; done += kSide) {
      if (done + kSide > length) {  // The last square overlaps the one before it.
        done = length - kSide;
        column = done % width;
        pixel = in_patch + first + done * kBand<T> + done / width * gap;
      }
      Vec<T> square[kSide];
      const auto with_image = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i) {
          T* const elements = in_image + offsets[i] + done;
          if (kReads) {
            square[i] = load(elements);
          } else if (first + i < overlap.channels) {
            store(elements, square[i]);
          }
        }
      };
      const auto with_patch = [&](bool may_wrap) __attribute__((always_inline)) {
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i) {
          if (may_wrap && column == width) pixel += gap, column = 0;
          kReads ? store(pixel, square[i]) : void(square[i] = load(pixel));
          pixel += kBand<T>, ++column;
        }
      };
      const bool wraps = column + kSide > width;
      if (kReads) with_image(), transpose<T>(square);
      wraps ? with_patch(true) : with_patch(false);
      if (!kReads) transpose<T>(square), with_image();
    }
  }
}

template <bool kReads, class T>
void transfer(const Overlap<T> overlap) {
  const int64_t height = overlap.rows.size(), width = overlap.columns.size();
  if (!overlap.in_image) return;
  if (overlap.stride.x == 1 && overlap.stride.y == width && height * width >= kLanes<T>) {
    return transpose_run<kReads>(overlap, overlap.in_image, overlap.in_patch, height * width);
  }
  for (int64_t y = 0; y < height; ++y) {
    T *const row = overlap.in_image + y * overlap.stride.y, *const pixels = overlap.in_patch + y * overlap.patch_pitch;
    if (overlap.channel_stride == 1 && overlap.channels == kBand<T>) {
      for (int64_t x = 0; x < width; ++x) {
        // Callers take the bands of a site in turn, in strides that the processor does not foresee.
        if (!overlap.is_last) __builtin_prefetch(row + x * overlap.stride.x + kBand<T>, 0, 2);
        transfer<kReads>(row + x * overlap.stride.x, pixels + x * kBand<T>, kBand<T>);
      }
    } else if (overlap.stride.x == 1 && width >= kLanes<T>) {
      transpose_run<kReads>(overlap, row, pixels, width);
    } else {
      for (int64_t x = 0; x < width; ++x) {
        for (int64_t lane = 0; lane < (kReads ? kBand<T> : overlap.channels); ++lane) {
          transfer<kReads>(row + x * overlap.stride.x + overlap.channel_offset(lane), pixels + x * kBand<T> + lane, 1);
        }
      }
    }
  }
}

}  // namespace

template <class T>
void read_patch(const Images<T>& images, const Site& site, const Patch<T>& patch, T padding) {
  const Overlap<T> overlap(images, site, patch);
  const auto pad = [&](T* from, const T* to) {
    for (; from < to; from += kLanes<T>) store(from, splat(padding));
  };
  T* done = patch.data;
  for (int64_t y = overlap.rows.begin; y < overlap.rows.end; ++y) {
    pad(done, patch.at(y, overlap.columns.begin));
    done = patch.at(y, overlap.columns.end);
  }
  pad(done, patch.at(patch.size.y, 0));
  transfer<true>(overlap);
}

template <class T>
void write_patch(const Images<T>& images, const Site& site, const Patch<T>& patch) {
  transfer<false>(Overlap<T>(images, site, patch));
}

template void read_patch(const Images<float>&, const Site&, const Patch<float>&, float);
template void read_patch(const Images<double>&, const Site&, const Patch<double>&, double);
template void write_patch(const Images<float>&, const Site&, const Patch<float>&);
template void write_patch(const Images<double>&, const Site&, const Patch<double>&);

}  // namespace rushlight
