#include "kernels/pairs.h"

#if defined(__AVX512F__)

namespace rushlight {
namespace {

constexpr int64_t kPairsDeep = kBlockDepth;

// Whether the pairs along each row of `from` already lie as aligned floats.
bool lies_in_pairs(Matrix<const BFloat16> from) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(from.data) % sizeof(float) == 0 && from.row_stride % 2 == 0;
  return is_aligned && from.col_stride == 1 && from.cols % 2 == 0;
}

Matrix<const float> as_pairs(Matrix<const BFloat16> from) {
  return {reinterpret_cast<const float*>(from.data), from.rows, from.cols / 2, from.row_stride / 2, 1};
}

// Up to a vector of elements `stride` apart, each in the low half of its lane.
RUSHLIGHT_INLINE Vec<uint32_t> load_halves(const BFloat16* from, int64_t stride, int64_t count) {
  UpperHalves halves = {};
  if (stride == 1 && count >= kLanes<float>) {
    std::memcpy(&halves, from, sizeof halves);
  } else {
    for (int lane = 0; lane < std::min<int64_t>(count, kLanes<float>); ++lane) halves[lane] = from[lane * stride].bits;
  }
  return __builtin_convertvector(halves, Vec<uint32_t>);
}

// Pairs each even row of `from` with the next, or with zeros, and calls put(pair, col, a vector of them).
template <class Put>
void interleave_rows(Matrix<const BFloat16> from, Put put) {
  for (int64_t row = 0; row < from.rows; row += 2) {
    for (int64_t col = 0; col < from.cols; col += kLanes<float>) {
      Vec<uint32_t> pairs = load_halves(&from(row, col), from.col_stride, from.cols - col);
      if (row + 1 < from.rows) pairs |= load_halves(&from(row + 1, col), from.col_stride, from.cols - col) << 16;
      put(row / 2, col, std::bit_cast<Vec<float>>(pairs));
    }
  }
}

// The pairs along each row of `from`: in place, or else copied to `room` in the order in which they lie.
Matrix<const float> pair_up(Matrix<const BFloat16> from, float* room) {
  if (lies_in_pairs(from)) return as_pairs(from);
  const int64_t pairs = ceil_div(from.cols, 2);
  if (from.col_stride == 1) {
    for (int64_t row = 0; row < from.rows; ++row) {
      room[(row + 1) * pairs - 1] = 0;
      std::memcpy(room + row * pairs, &from(row, 0), from.cols * sizeof(BFloat16));
    }
    return {room, from.rows, pairs, pairs, 1};
  }
  const int64_t pitch = (ceil_div(from.rows, kLanes<float>) | 1) * kLanes<float>;  // Odd, to use every set of the cache.
  interleave_rows(from.transposed(),
                  [&](int64_t pair, int64_t row, Vec<float> value) { store(room + pair * pitch + row, value); });
  return {room, from.rows, pairs, 1, pitch};
}

RightPanels<float> pack_pairs(Matrix<const BFloat16> b, float* room, float* spare) {
  if (b.row_stride == 1) return pack_right(pair_up(b.transposed(), spare).transposed(), room);
  const int64_t depth = ceil_div(b.rows, 2);
  constexpr int kWidth = kTileCols<float>;
  interleave_rows(b, [&](int64_t pair, int64_t col, Vec<float> value) {
    store(room + col / kWidth * kWidth * depth + pair * kWidth + col % kWidth, value);
  });
  return right_packed(room, depth);
}

}  // namespace

bool has_quick_pairs() {
  static const bool has = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
  return has;
}

void multiply_pairs(Matrix<const BFloat16> a, Matrix<const BFloat16> b, Matrix<float> sum, Matrix<const float> addend,
                    float* scratch) {
  const int64_t all = ceil_div(a.cols, 2), pairs = ceil_div(all, ceil_div(all, kPairsDeep));
  float* const spare = scratch + packed_right_size<float>(pairs, b.cols);
  for (int64_t k = 0; k < a.cols; k += 2 * pairs, addend = sum) {
    const RightPanels<float> right = pack_pairs(b.block(k, 0, 2 * pairs, b.cols), scratch, spare);
    const Matrix<const float> left = pair_up(a.block(0, k, a.rows, 2 * pairs), spare);
    multiply_panels<float, true>(left_in_place(left), right, left.cols, sum, addend);
  }
}

}  // namespace rushlight

#endif
