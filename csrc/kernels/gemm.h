// Matrix products on one thread, for kernels to call from inside their tasks. T is float or double.
//
// `gemm` multiplies matrices of any size and strides, and packs them itself:
//
//     T* work = scratch.take<T>(gemm_scratch<T>(m, n, k));
//     gemm<T>(a, b, c, {}, work);  // c = a b
//     gemm<T>(a, b, c, c, work);   // c += a b
//
// A caller that reuses an operand, or makes it on the fly, lays it out in panels and calls `multiply_panels`:
//
//     RightPanels<T> weights = pack_right<T>(b, room);
//     multiply_panels<T>(left_in_place<T>(a), weights, a.cols, c, {});
//
// Each element is summed in the order of the depth. If the rows of c are contiguous, no bit depends on how it is cut
// into tasks, as long as the cuts fall on multiples of kTileRows and kTileCols.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/array.h"
#include "kernels/simd.h"

namespace rushlight {

// The tile of c that is held in registers.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kVectorRegisters >= 32 ? 4 : 2;
template <class T>
inline constexpr int kTileCols = kTileVectors * kLanes<T>;

// `multiply_panels` is fastest while the right operand is at most kBlockDepth x kBlockCols, and so stays in L2.
// Processors with AVX-512 have 1 MiB of it or more, and need the wider block to use each row of a for several tiles.
inline constexpr int64_t kBlockDepth = 256;
template <class T>
inline constexpr int64_t kBlockCols = (kVectorBytes == 64 ? 2048 : 1024) / sizeof(T);

// `gemm` packs each block of its right operand once for this many rows.
inline constexpr int64_t kBlockRows = 171 * kTileRows;

// A view of memory. Strides count elements and may be zero. `{}` is no matrix.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0, cols = 0;
  int64_t row_stride = 0, col_stride = 1;

  T& operator()(int64_t row, int64_t col) const { return data[row * row_stride + col * col_stride]; }
  operator Matrix<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, rows, cols, row_stride, col_stride};
  }

  Matrix transposed() const { return {data, cols, rows, col_stride, row_stride}; }

  // At most `height` x `width` elements from (row, col) on.
  Matrix block(int64_t row, int64_t col, int64_t height, int64_t width) const {
    if (!data) return {};
    return {&(*this)(row, col), std::min(height, rows - row), std::min(width, cols - col), row_stride, col_stride};
  }
};

// A left operand. Element (i, k) is at data[i / kTileRows * panel_stride + i % kTileRows * row_stride + k * step].
template <class T>
struct LeftPanels {
  const T* data;
  int64_t panel_stride, row_stride, step;
};

// A right operand. Element (k, j) is at data[j / kTileCols * panel_stride + k * step + j % kTileCols].
// Columns are read in whole vectors, so memory must exist up to the next multiple of kLanes. What lies there reaches
// no result, but zeros avoid the slow arithmetic of subnormal numbers.
template <class T>
struct RightPanels {
  const T* data;
  int64_t panel_stride, step;

  // The columns from `col` on, a multiple of kTileCols, and the rows from `row` on.
  RightPanels from(int64_t row, int64_t col) const {
    return {data + col / kTileCols<T> * panel_stride + row * step, panel_stride, step};
  }
};

// Right for any strides, and as fast as a packed copy if the rows are contiguous or the matrix fits in L1.
template <class T>
LeftPanels<T> left_in_place(Matrix<const T> a) {
  return {a.data, kTileRows * a.row_stride, a.row_stride, a.col_stride};
}

// Needs contiguous rows that can be read in whole vectors. Strides that are multiples of 1 KiB thrash the cache.
template <class T>
RightPanels<T> right_in_place(Matrix<const T> b) {
  return {b.data, kTileCols<T>, b.row_stride};
}

// The layout that `pack_right` writes, for callers that fill it themselves.
template <class T>
RightPanels<T> right_packed(const T* room, int64_t depth) {
  return {room, depth * kTileCols<T>, kTileCols<T>};
}

// The elements that packing needs.
constexpr int64_t packed_left_size(int64_t rows, int64_t depth) { return round_up(rows, kTileRows) * depth; }
template <class T>
constexpr int64_t packed_right_size(int64_t depth, int64_t cols) {
  return depth * round_up(cols, kTileCols<T>);
}

// Copy a matrix of any strides into `room`. The last panel of a right operand is filled up with zeros.
template <class T>
LeftPanels<T> pack_left(Matrix<const T> a, T* room);
template <class T>
RightPanels<T> pack_right(Matrix<const T> b, T* room);

// c = addend + a b, where a has `depth` columns. The addend is `{}` to overwrite c, c itself to accumulate, or a bias
// with a stride of zero. Any strides are right; contiguous rows of c, and of the addend unless its col_stride is zero,
// are fast. kPaired is for pairs.h.
template <class T, bool kPaired = false>
void multiply_panels(const LeftPanels<T>& a, const RightPanels<T>& b, int64_t depth, const Matrix<T>& c,
                     const Matrix<const T>& addend);

// The elements of scratch that `gemm` needs for a c of at most rows x cols. Never more than 2.6 MiB.
template <class T>
int64_t gemm_scratch(int64_t rows, int64_t cols, int64_t depth);

// c = addend + a b, with the addend as above. Fast if c is contiguous along either dimension.
template <class T>
void gemm(Matrix<const T> a, Matrix<const T> b, Matrix<T> c, Matrix<const T> addend, T* scratch);

}  // namespace rushlight
