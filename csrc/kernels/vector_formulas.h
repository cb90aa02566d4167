// The formulas that the CPU shares with CUDA, on vectors of float or double.
#pragma once

#include <cmath>

#include "kernels/vector_math.h"

namespace rushlight::formulas::math {

using rushlight::LaneOf, rushlight::MaskOf, rushlight::Normal;
using rushlight::abs, rushlight::erf, rushlight::exp, rushlight::log, rushlight::sqrt, rushlight::tanh;
using rushlight::cos, rushlight::expm1, rushlight::log1p, rushlight::sin;
using rushlight::maximum, rushlight::minimum, rushlight::sigmoid;

template <FloatVector V>
RUSHLIGHT_INLINE LaneOf<V> first_lane(V x) {
  return x[0];
}

template <FloatVector V>
RUSHLIGHT_INLINE V pow(V x, LaneOf<V> power) {
  return map_lanes(x, [power](LaneOf<V> lane) { return std::pow(lane, power); });
}

}  // namespace rushlight::formulas::math

#include "formulas.h"  // In src/rushlight/backends, since NVRTC reads it from the installed package.
