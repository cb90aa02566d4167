// The statistics of the norms. A variance takes a second pass, about the mean, and so suffers no cancellation.
#pragma once

#include "kernels/lines.h"

namespace rushlight {

template <class T, class Line>
Vec<T> sum_of_squares(const Line& line, const auto* x, Vec<T> center) {
  return line.sum([&](auto at) {
    const Vec<T> deviation = at.load(x) - center;
    return deviation * deviation;
  });
}

template <FloatVector V>
V inverse_deviation(V variance, double eps) {
  return 1 / sqrt(variance + static_cast<LaneOf<V>>(eps));
}

template <class T>
struct Moments {
  Vec<T> mean, variance;

  // Unless `centered`, the mean is taken to be 0.
  static Moments of(const Row<T>& row, const auto* x, bool centered = true) {
    const T n = static_cast<T>(row.length * row.pieces);
    const Vec<T> mean = centered ? row.sum([&](auto at) { return at.load(x); }) / n : Vec<T>{};
    return {mean, sum_of_squares<T>(row, x, mean) / n};
  }
};

}  // namespace rushlight
