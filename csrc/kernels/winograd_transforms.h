// The transforms of Winograd's F(4 x 4, 3 x 3), after Lavin and Gray, with a channel in each lane.
//
// Six inputs and three taps are carried to six *points*, multiplied there, and carried back to four outputs. The points
// are 0, 1, -1, 1/2, -2 and infinity, which lose less to rounding than the usual 2 and -2. Every coefficient is exact
// in binary: the weights' are 15 times too large in each dimension, and results are scaled back at the very end.
#pragma once

#include <array>

#include "kernels/simd.h"

namespace rushlight::winograd {

inline constexpr int kTaps = 3, kOutputs = 4, kSide = 6, kPoints = kSide * kSide;
inline constexpr float kScale = 1.0f / (15 * 15);

template <size_t kCount>
using Line = std::array<Vec<float>, kCount>;

inline Line<kSide> from_inputs(const Line<kSide>& d) {
  const auto e0 = d[2] - d[0], e1 = d[3] - d[1], e2 = d[4] - d[2], e3 = d[5] - d[3];
  const auto odd = e1 + 1.5f * d[2], even = e2 + 1.5f * d[3];
  return {e2 - e0 + 1.5f * e1, even + odd, even - odd, e2 + 2 * e1, e2 - 0.5f * e1, e3 - e1 + 1.5f * e2};
}

inline Line<kSide> from_taps(const Line<kTaps>& g) {
  const auto ends = g[0] + g[2];
  return {15 * g[0], 5 * (g[1] + ends), 5 * (g[1] - ends), -16 * g[0] - 8 * g[1] - 4 * g[2], g[0] - 2 * g[1] + 4 * g[2],
          15 * g[2]};
}

inline Line<kOutputs> to_outputs(const Line<kSide>& m) {
  const auto sum = m[1] + m[2], difference = m[1] - m[2];
  return {m[0] + sum + (m[3] + m[4]), difference + 0.5f * m[3] - 2 * m[4], sum + 0.25f * m[3] + 4 * m[4],
          difference + m[5] + 0.125f * m[3] - 8 * m[4]};
}

// The transposes of the last two, for the gradient of the weight.

inline Line<kSide> from_outputs(const Line<kOutputs>& y) {
  const auto even = y[0] + y[2], odd = y[1] + y[3];
  return {y[0], even + odd, even - odd, y[0] + 0.5f * y[1] + 0.25f * y[2] + 0.125f * y[3],
          y[0] - 2 * y[1] + 4 * y[2] - 8 * y[3], y[3]};
}

inline Line<kTaps> to_taps(const Line<kSide>& m) {
  const auto ends = 5 * (m[1] - m[2]);
  return {15 * m[0] + ends - 16 * m[3] + m[4], 5 * (m[1] + m[2]) - 8 * m[3] - 2 * m[4],
          15 * m[5] + ends - 4 * m[3] + 4 * m[4]};
}

// Applies one of the above to the columns and then the rows of a square, given by read(y, x), and calls
// write(y, x, value) for each element of the result.
template <size_t kIn, size_t kOut, class Read, class Write>
RUSHLIGHT_INLINE void transform(Line<kOut> (&map)(const Line<kIn>&), const Read& read, const Write& write) {
  Line<kIn> rows[kOut];
#pragma GCC unroll 6
  for (size_t x = 0; x < kIn; ++x) {
    Line<kIn> column;
#pragma GCC unroll 6
    for (size_t y = 0; y < kIn; ++y) column[y] = read(y, x);
    const Line<kOut> mapped = map(column);
#pragma GCC unroll 6
    for (size_t y = 0; y < kOut; ++y) rows[y][x] = mapped[y];
  }
#pragma GCC unroll 6
  for (size_t y = 0; y < kOut; ++y) {
    const Line<kOut> mapped = map(rows[y]);
#pragma GCC unroll 6
    for (size_t x = 0; x < kOut; ++x) write(y, x, mapped[x]);
  }
}

}  // namespace rushlight::winograd
