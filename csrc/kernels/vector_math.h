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

// The largest lane, or NaN if there is one.
template <FloatVector V>
RUSHLIGHT_INLINE LaneOf<V> max_lanes(V x) {
  LaneOf<V> best = x[0];
  for (int lane = 1; lane < kLanes<LaneOf<V>>; ++lane) best = best != best || best > x[lane] ? best : x[lane];
  return best;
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

// exp(x) = 2^exponent * (1 + fraction).
struct SplitExp {
  Vec<int32_t> exponent;
  Vec<float> fraction;

  RUSHLIGHT_INLINE explicit SplitExp(Vec<float> x) {
    constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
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

RUSHLIGHT_INLINE Vec<double> exp(Vec<double> x) {
  return map_lanes(x, [](double lane) { return std::exp(lane); });
}

RUSHLIGHT_INLINE Vec<double> log(Vec<double> x) {
  return map_lanes(x, [](double lane) { return std::log(lane); });
}

RUSHLIGHT_INLINE Vec<double> tanh(Vec<double> x) {
  return map_lanes(x, [](double lane) { return std::tanh(lane); });
}

RUSHLIGHT_INLINE Vec<double> erf(Vec<double> x) {
  return map_lanes(x, [](double lane) { return std::erf(lane); });
}

template <FloatVector V>
RUSHLIGHT_INLINE V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

// The standard normal distribution's density at x, and its mass below x.
template <FloatVector V>
struct Normal {
  V density, mass;

  RUSHLIGHT_INLINE explicit Normal(V x) {
    using T = LaneOf<V>;
    const V bell = exp(x * x * T(-0.5));
    density = bell * T(0.3989422804014327);
    if constexpr (std::is_same_v<T, float>) {
      // The tail is the bell times a slowly varying factor, so one exponential serves both.
      const V t = 1.0f / (abs(x) * 0.3f + 1.0f);
      const V tail = bell * t * polynomial(t, 0.119632006f, 0.120712146f, 0.10017586f, 0.12769209f, -0.052034684f,
                                           0.20455757f, -0.15615894f, 0.03542386f);
      mass = x > 0.0f ? 1.0f - tail : tail;
    } else {
      mass = map_lanes(x, [](double lane) { return 0.5 * std::erfc(lane * -0.7071067811865476); });
    }
  }
};

}  // namespace rushlight
