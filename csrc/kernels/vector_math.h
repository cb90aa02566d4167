// Elementary functions on vectors.
//
// Those on Vec<float> are polynomials, good to a few units in the last place, with the infinities, NaNs and gradual
// underflow of their scalar namesakes. Those on Vec<double> call the C library lane by lane.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/simd.h"

namespace rushlight {

template <class V>
concept FloatVector = std::is_same_v<V, Vec<float>> || std::is_same_v<V, Vec<double>>;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

// What comparing two vectors gives: integer lanes of the same width, all ones where the comparison holds.
template <class V>
using MaskOf = decltype(V{} < V{});

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <FloatVector V, class Function>
RUSHLIGHT_INLINE V map_lanes(V x, Function function) {
  for (int lane = 0; lane < kLanes<LaneOf<V>>; ++lane) x[lane] = function(x[lane]);
  return x;
}

// One instruction each. They return `b` if either is NaN.
template <FloatVector V>
RUSHLIGHT_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <FloatVector V>
RUSHLIGHT_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

// These return NaN if either is NaN.
template <FloatVector V>
RUSHLIGHT_INLINE V maximum(V a, V b) {
  return a != a ? a : max(a, b);
}

template <FloatVector V>
RUSHLIGHT_INLINE V minimum(V a, V b) {
  return a != a ? a : min(a, b);
}

template <class Mask>
RUSHLIGHT_INLINE bool any_lane(Mask holds) {
  uint64_t joined = 0;
  for (int word = 0; word < kLanes<uint64_t>; ++word) joined |= ((Vec<uint64_t>)holds)[word];
  return joined;
}

template <FloatVector V>
RUSHLIGHT_INLINE MaskOf<V> sign_bit(V x) {
  return (MaskOf<V>)x & (MaskOf<V>)splat<LaneOf<V>>(-0.0);
}

template <FloatVector V>
RUSHLIGHT_INLINE V abs(V x) {
  return (V)((MaskOf<V>)x ^ sign_bit(x));
}

template <FloatVector V>
RUSHLIGHT_INLINE V copysign(V magnitude, V sign) {
  return (V)((MaskOf<V>)abs(magnitude) | sign_bit(sign));
}

template <FloatVector V>
RUSHLIGHT_INLINE V sqrt(V x) {
  return map_lanes(x, [](auto lane) { return std::sqrt(lane); });  // Compiles to one instruction.
}

// Horner's rule; the constant term comes first.
template <class... Rest>
RUSHLIGHT_INLINE Vec<float> polynomial([[maybe_unused]] Vec<float> x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

inline constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.

// exp(x) = 2^exponent * (1 + fraction).
struct SplitExp {
  Vec<int32_t> exponent;
  Vec<float> fraction;

  RUSHLIGHT_INLINE explicit SplitExp(Vec<float> x) {
    const Vec<float> shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
    // log(2) in two parts, of which the first is short enough for its product to be exact.
    const Vec<float> r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    exponent = (Vec<int32_t>)((Vec<uint32_t>)shifted - (Vec<uint32_t>)splat(kRounder));
    fraction = r * r * polynomial(r, 0.5f, 0.16666543f, 0.04166628f, 0.008366602f, 0.0013946479f) + r;
  }
};

RUSHLIGHT_INLINE Vec<float> power_of_two(Vec<int32_t> exponent) {
  return (Vec<float>)(((Vec<uint32_t>)exponent + 127) << 23);
}

RUSHLIGHT_INLINE Vec<float> exp(Vec<float> x) {
  // Lanes that underflow to zero, such as masked scores, are kept out of the arithmetic: subnormal steps are slow.
  const auto vanishes = x < -104.0f;
  const SplitExp split(vanishes ? Vec<float>{} : min(splat(89.0f), x));
  // Two factors, because the power alone is out of range for the largest and the subnormal results.
  const Vec<int32_t> half = split.exponent >> 1;
  const Vec<float> first = power_of_two(half), second = power_of_two(split.exponent - half);
  return vanishes ? Vec<float>{} : (split.fraction * first + first) * second;
}

RUSHLIGHT_INLINE Vec<float> log(Vec<float> x) {
  const auto subnormal = x < std::numeric_limits<float>::min();
  // x = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto bits = (Vec<uint32_t>)(subnormal ? x * 0x1p23f : x);
  const Vec<int32_t> exponent = (Vec<int32_t>)(bits - (Vec<uint32_t>)splat(0.70710678f)) >> 23;
  const Vec<float> f = (Vec<float>)(bits - ((Vec<uint32_t>)exponent << 23)) - 1.0f;
  const Vec<float> n = __builtin_convertvector(exponent - (subnormal & 23), Vec<float>);
  // log(1 + f) = 2 atanh(s), whose leading term 2s equals f - sf.
  const Vec<float> s = f / (f + 2.0f), z = s * s;
  const Vec<float> correction = s * (f - z * polynomial(z, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9));
  const Vec<float> result = n * 0.693359375f + (f - (correction + n * 2.12194440e-4f));
  const Vec<float> undefined = x == 0.0f ? splat(-kInfinity<float>) : splat(std::numeric_limits<float>::quiet_NaN());
  return x > 0.0f ? (x == kInfinity<float> ? x : result) : undefined;
}

RUSHLIGHT_INLINE Vec<float> expm1(Vec<float> x) {
  const SplitExp split(min(splat(89.0f), max(splat(-20.0f), x)));
  const Vec<float> half = power_of_two(split.exponent - 1);  // The whole power is out of range for the largest results.
  return copysign((split.fraction * half + (half - 0.5f)) * 2.0f, x);
}

RUSHLIGHT_INLINE Vec<float> log1p(Vec<float> x) {
  // What the sum rounds away comes back through the logarithm's slope. That is NaN where the result is infinite.
  const Vec<float> sum = x + 1.0f, lost = (x - (sum - 1.0f)) / sum;
  return copysign(log(sum) + (lost == lost ? lost : Vec<float>{}), x);
}

// sin(x + kQuarters * pi / 2).
template <uint32_t kQuarters>
RUSHLIGHT_INLINE Vec<float> turned_sine(Vec<float> x) {
  typedef double Wide __attribute__((vector_size(2 * kVectorBytes)));
  const Vec<float> shifted = x * 0.63661977f + kRounder;
  // pi / 2 in two parts, of which the first is short enough for its product with an n below 2^20 to be exact.
  const Wide n = __builtin_convertvector(shifted - kRounder, Wide);
  const Wide rest = (__builtin_convertvector(x, Wide) - n * 0x1.921fb544p0) - n * 0x1.0b4611a626331p-34;
  const Vec<float> r = __builtin_convertvector(rest, Vec<float>), z = r * r;
  const Vec<float> sine = r * polynomial(z, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880);
  const Vec<float> cosine = polynomial(z, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
  const Vec<uint32_t> quadrant = (Vec<uint32_t>)shifted + kQuarters;
  const auto result = (Vec<float>)((Vec<uint32_t>)((quadrant & 1) != 0 ? cosine : sine) ^ (quadrant & 2) << 30);
  const auto is_far = abs(x) > 0x1p20f;
  if (!any_lane(is_far)) [[likely]] return result;
  return is_far ? map_lanes(x, [](float lane) { return kQuarters ? std::cos(lane) : std::sin(lane); }) : result;
}

RUSHLIGHT_INLINE Vec<float> sin(Vec<float> x) { return turned_sine<0>(x); }
RUSHLIGHT_INLINE Vec<float> cos(Vec<float> x) { return turned_sine<1>(x); }

RUSHLIGHT_INLINE Vec<float> tanh(Vec<float> x) {
  // From exp(2|x|) - 1, formed without cancellation. Past 10 the result rounds to 1.
  const SplitExp split(min(splat(20.0f), 2.0f * abs(x)));
  const Vec<float> power = power_of_two(split.exponent), grown = split.fraction * power + (power - 1.0f);
  return copysign(grown / (grown + 2.0f), x);
}

RUSHLIGHT_INLINE Vec<float> erf(Vec<float> x) {
  const Vec<float> a = min(splat(4.0f), abs(x));  // Past 4 the result rounds to 1.
  const Vec<float> inner = a * polynomial(a * a, 1.1283791f, -0.37612626f, 0.112835854f, -0.026853811f, 0.0051883277f,
                                          -0.00080101925f, 7.853858e-05f);
  const Vec<float> log_erfc =
      polynomial(a, -0.00035370892f, -1.12704f, -0.6382256f, -0.10303743f, 0.021805352f, -0.0029396156f, 0.0001855749f);
  return copysign(a > 1.0f ? 1.0f - exp(log_erfc) : inner, x);
}

#define RUSHLIGHT_BY_LANES(name) \
  RUSHLIGHT_INLINE Vec<double> name(Vec<double> x) { return map_lanes(x, [](double lane) { return std::name(lane); }); }

RUSHLIGHT_BY_LANES(exp)
RUSHLIGHT_BY_LANES(expm1)
RUSHLIGHT_BY_LANES(log)
RUSHLIGHT_BY_LANES(log1p)
RUSHLIGHT_BY_LANES(sin)
RUSHLIGHT_BY_LANES(cos)
RUSHLIGHT_BY_LANES(tanh)
RUSHLIGHT_BY_LANES(erf)

#undef RUSHLIGHT_BY_LANES

RUSHLIGHT_INLINE Vec<float> sigmoid(Vec<float> x) {
  // Half of exp(-x), whose power of two is in range until it becomes infinite, and the result zero, just below 89.5.
  const SplitExp split(min(splat(89.5f), max(splat(-20.0f), -x)));
  return 0.5f / ((split.fraction + 1.0f) * power_of_two(split.exponent - 1) + 0.5f);
}

RUSHLIGHT_INLINE Vec<double> sigmoid(Vec<double> x) { return 1 / (1 + exp(-x)); }

// The standard normal distribution's density at x, and its mass below x.
template <FloatVector V>
struct Normal {
  V density, mass;

  RUSHLIGHT_INLINE explicit Normal(V x) {
    constexpr auto kHeight = static_cast<LaneOf<V>>(0.3989422804014327);
    if constexpr (std::is_same_v<V, Vec<float>>) {
      const SplitExp split(max(splat(-88.0f), x * x * -0.5f));  // At that bound, the power of two is zero.
      const V bell = (split.fraction + 1.0f) * power_of_two(split.exponent);
      density = bell * kHeight;
      // The tail is the bell times a slowly varying factor, so one exponential serves both.
      const V t = 1.0f / (abs(x) * 0.3f + 1.0f);
      const V tail = bell * t * polynomial(t, 0.119632006f, 0.120712146f, 0.10017586f, 0.12769209f, -0.052034684f,
                                           0.20455757f, -0.15615894f, 0.03542386f);
      mass = x > 0.0f ? 1.0f - tail : tail;
    } else {
      density = exp(x * x * -0.5) * kHeight;
      mass = map_lanes(x, [](double lane) { return 0.5 * std::erfc(lane * -0.7071067811865476); });
    }
  }
};

}  // namespace rushlight
