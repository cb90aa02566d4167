// Vectors of the width that this library is compiled for, on the compiler's vector extensions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace rushlight {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
inline constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

#define RUSHLIGHT_INLINE inline __attribute__((always_inline))

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
  typedef T unaligned __attribute__((vector_size(kVectorBytes), aligned(alignof(T)), may_alias));
};

template <class T>
using Vec = typename VectorOf<T>::type;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
RUSHLIGHT_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // Subtracting zero keeps the sign of -0.0, which adding it would lose.
}

template <class T>
RUSHLIGHT_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(from);
}

template <class T>
RUSHLIGHT_INLINE void store(T* to, Vec<T> value) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(to) = value;
}

// All ones in the first `count` lanes.
template <class T>
RUSHLIGHT_INLINE auto first_lanes(int64_t count) {
  decltype(Vec<T>{} < Vec<T>{}) numbers = {};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers < static_cast<std::remove_reference_t<decltype(numbers[0])>>(std::clamp<int64_t>(count, 0, kLanes<T>));
}

// The first `count` lanes from memory, and `rest` in the others. The builtins spare every file <immintrin.h>.
template <class T>
RUSHLIGHT_INLINE Vec<T> load_first(const T* from, int64_t count, T rest = 0) {
  Vec<T> value = splat(rest);
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) {
    return __builtin_ia32_loadups512_mask(from, value, (1 << std::clamp<int64_t>(count, 0, kLanes<T>)) - 1);
  }
#endif
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) value[lane] = from[lane];
  }
  return value;
}

template <class T>
RUSHLIGHT_INLINE void store_first(T* to, Vec<T> value, int64_t count) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) {
    return __builtin_ia32_storeups512_mask(to, value, (1 << std::clamp<int64_t>(count, 0, kLanes<T>)) - 1);
  }
#endif
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) to[lane] = value[lane];
  }
}

// Combines the two halves of the lanes, then the halves of those, and so on.
template <class T, int kWidth = kLanes<T> / 2, class Combine>
RUSHLIGHT_INLINE T fold_lanes(Vec<T> value, Combine combine) {
  if constexpr (kWidth == 0) {
    return value[0];
  } else {
    const auto swapped = [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return Vec<T>{value[kLane ^ kWidth]...};
    }(std::make_integer_sequence<int, kLanes<T>>{});
    return fold_lanes<T, kWidth / 2>(combine(value, swapped), combine);
  }
}

template <class T>
RUSHLIGHT_INLINE T sum_lanes(Vec<T> value) {
  return fold_lanes<T>(value, [](Vec<T> a, Vec<T> b) { return a + b; });
}

}  // namespace rushlight
