// The formulas that CUDA shares with the CPU, on scalars, and those that only CUDA has a kernel for.
#pragma once

#include "common.cuh"

namespace rushlight::formulas::math {

template <class V>
using LaneOf = V;
template <class V>
using MaskOf = bool;

using ::cos, ::erf, ::exp, ::expm1, ::log, ::log1p, ::pow, ::sin, ::sqrt, ::tanh;

inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }
inline i64 abs(i64 x) { return x < 0 ? -x : x; }

template <class V>
V first_lane(V x) {
  return x;
}

// These return NaN if either is NaN.
template <class V>
V maximum(V a, V b) {
  return a != a || a > b ? a : b;
}

template <class V>
V minimum(V a, V b) {
  return a != a || a < b ? a : b;
}

template <class V>
V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

// The standard normal distribution's density at x, and its mass below x.
template <class V>
struct Normal {
  V density, mass;

  explicit Normal(V x)
      : density(exp(x * x * V(-0.5)) * V(0.3989422804014327)), mass(V(0.5) * (1 + erf(x * V(0.7071067811865476)))) {}
};

}  // namespace rushlight::formulas::math

#define RUSHLIGHT_INLINE inline
#include "formulas.h"

namespace rushlight::formulas {

#define RUSHLIGHT_FORMULA template <class V> V

RUSHLIGHT_FORMULA is_nan(V x) { return x != x; }
RUSHLIGHT_FORMULA is_finite(V x) { return x - x == 0; }
RUSHLIGHT_FORMULA is_infinite(V x) { return !is_nan(x) && !is_finite(x); }

RUSHLIGHT_FORMULA logical_and(V a, V b) { return a != 0 && b != 0; }
RUSHLIGHT_FORMULA logical_or(V a, V b) { return a != 0 || b != 0; }
RUSHLIGHT_FORMULA logical_xor(V a, V b) { return (a != 0) != (b != 0); }
RUSHLIGHT_FORMULA logical_not(V x) { return x == 0; }

#undef RUSHLIGHT_FORMULA

}  // namespace rushlight::formulas
