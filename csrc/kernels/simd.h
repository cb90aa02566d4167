// Vectors of the width that this library is compiled for, on the compiler's vector extensions.
#pragma once

#include <cstdint>
#include <cstring>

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

// The first `count` lanes from memory, and `rest` in the others.
template <class T>
RUSHLIGHT_INLINE Vec<T> load_first(const T* from, int64_t count, T rest = 0) {
  Vec<T> value = splat(rest);
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) value[lane] = from[lane];
  }
  return value;
}

template <class T>
RUSHLIGHT_INLINE void store_first(T* to, Vec<T> value, int64_t count) {
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) to[lane] = value[lane];
  }
}

template <class T>
RUSHLIGHT_INLINE T sum_lanes(Vec<T> value) {
  for (int width = kLanes<T> / 2; width > 0; width /= 2) {
    for (int lane = 0; lane < width; ++lane) value[lane] += value[lane + width];
  }
  return value[0];
}

}  // namespace rushlight
