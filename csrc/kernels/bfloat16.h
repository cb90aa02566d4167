// bfloat16 is only stored. Arithmetic is in float32, whose upper half it is, so no processor needs instructions for it.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "kernels/array.h"
#include "kernels/simd.h"

namespace rushlight {

// To the nearest, with ties to even. `Bits` is uint32_t, or a vector of them.
template <class Bits>
RUSHLIGHT_INLINE Bits round_to_upper_half(Bits bits) {
  const Bits rounded = bits + 0x7FFF + (bits >> 16 & 1), quiet_nan = (bits & 0x80000000) | 0x7FC00000;
  return ((bits & 0x7FFFFFFF) > 0x7F800000 ? quiet_nan : rounded) >> 16;
}

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) : bits(static_cast<uint16_t>(round_to_upper_half(std::bit_cast<uint32_t>(value)))) {}
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class S>
inline constexpr bool kIsNarrow = std::is_same_v<S, BFloat16>;

// The type of arithmetic on elements that are stored as S.
template <class S>
using Wide = std::conditional_t<kIsNarrow<S>, float, S>;

typedef uint16_t UpperHalves __attribute__((vector_size(kVectorBytes / 2)));

// Up to `count` elements, as a vector of their wide type.
template <class S>
RUSHLIGHT_INLINE Vec<Wide<S>> load_wide(const S* from, int64_t count = kLanes<Wide<S>>) {
  if constexpr (kIsNarrow<S>) {
    UpperHalves halves = {};
    std::memcpy(&halves, from, count * sizeof(S));
    return std::bit_cast<Vec<float>>(__builtin_convertvector(halves, Vec<uint32_t>) << 16);
  } else {
    return count == kLanes<S> ? load(from) : load_first(from, count);
  }
}

template <class S>
RUSHLIGHT_INLINE void store_rounded(S* to, Vec<Wide<S>> value, int64_t count = kLanes<Wide<S>>) {
  if constexpr (kIsNarrow<S>) {
    const auto halves = __builtin_convertvector(round_to_upper_half(std::bit_cast<Vec<uint32_t>>(value)), UpperHalves);
    std::memcpy(static_cast<void*>(to), &halves, count * sizeof(S));
  } else {
    count == kLanes<S> ? store(to, value) : store_first(to, value, count);
  }
}

// Calls body(BFloat16{}), body(float{}) or body(double{}).
template <class Body>
auto with_stored_type(DType dtype, Body&& body) {
  return dtype == DType::BFloat16 ? body(BFloat16{}) : with_float_type(dtype, body);
}

}  // namespace rushlight
