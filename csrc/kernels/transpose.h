// Transposition of a square of vectors in registers.
#pragma once

#include <utility>

#include "kernels/simd.h"

namespace rushlight {

template <class T, class Pick, int... kLane>
RUSHLIGHT_INLINE Vec<T> shuffle(Vec<T> x, Vec<T> y, Pick, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(x, y, Pick{}(kLane)...);
#else
  return __builtin_shuffle(x, y, decltype(x < y){Pick{}(kLane)...});
#endif
}

// Interleaves the lower or upper halves of each 16 bytes of x and y, which is one instruction everywhere.
template <class T, int kUpper>
struct Interleave {
  constexpr int operator()(int lane) const {
    constexpr int kGroup = 16 / sizeof(T);
    return lane / kGroup * kGroup + kUpper * kGroup / 2 + lane % kGroup / 2 + lane % 2 * kLanes<T>;
  }
};

// Alternates the even or odd runs of kRun lanes of x and y.
template <class T, int kRun, int kOdd>
struct Alternate {
  constexpr int operator()(int lane) const { return (lane & kRun ? kLanes<T> + lane - kRun : lane) + kOdd * kRun; }
};

template <class T, class First, class Second>
RUSHLIGHT_INLINE void exchange(Vec<T> (&rows)[kLanes<T>], int distance) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes<T>>{};
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i & distance) continue;
    const Vec<T> x = rows[i], y = rows[i + distance];
    rows[i] = shuffle<T>(x, y, First{}, kAll);
    rows[i + distance] = shuffle<T>(x, y, Second{}, kAll);
  }
}

template <class T, int kDistance = 1>
RUSHLIGHT_INLINE void transpose(Vec<T> (&rows)[kLanes<T>]) {
  constexpr int kGroup = 16 / sizeof(T);
  if constexpr (kDistance < kGroup) {
    exchange<T, Interleave<T, 0>, Interleave<T, 1>>(rows, kGroup / 2 / kDistance);
  } else {
    exchange<T, Alternate<T, kDistance, 0>, Alternate<T, kDistance, 1>>(rows, kDistance);
  }
  if constexpr (2 * kDistance < kLanes<T>) transpose<T, 2 * kDistance>(rows);
}

}  // namespace rushlight
