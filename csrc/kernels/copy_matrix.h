// Copies between matrices of any strides, on one thread.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/gemm.h"
#include "kernels/simd.h"
#include "kernels/transpose.h"

namespace rushlight {

// Both matrices have contiguous rows of at least kRun elements. The last run overlaps the one before it.
template <int kRun, class T>
void copy_rows(Matrix<const T> from, Matrix<T> to) {
  const int64_t last = from.cols - kRun;
  for (int64_t row = 0; row < from.rows; ++row) {
    const T* source = from.data + row * from.row_stride;
    T* target = to.data + row * to.row_stride;
    for (int64_t col = 0; col < last; col += kRun) std::memcpy(target + col, source + col, kRun * sizeof(T));
    std::memcpy(target + last, source + last, kRun * sizeof(T));
  }
}

// `from` has contiguous rows and `to` contiguous columns, and both sides are at least kLanes long.
template <class T>
void copy_squares(Matrix<const T> from, Matrix<T> to) {
  constexpr int kSide = kLanes<T>;
  const auto copy_square = [&](int64_t row, int64_t col) __attribute__((always_inline)) {
    row = std::min(row, from.rows - kSide);
    col = std::min(col, from.cols - kSide);
    Vec<T> square[kSide];
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) square[i] = load(from.data + (row + i) * from.row_stride + col);
    transpose<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) store(to.data + (col + i) * to.col_stride + row, square[i]);
  };
  // Finish the lines that lie far apart before starting others: they may all compete for one set of the cache.
  if (from.row_stride > to.col_stride) {
    for (int64_t row = 0; row < from.rows; row += kSide) {
      for (int64_t col = 0; col < from.cols; col += kSide) copy_square(row, col);
    }
  } else {
    for (int64_t col = 0; col < from.cols; col += kSide) {
      for (int64_t row = 0; row < from.rows; row += kSide) copy_square(row, col);
    }
  }
}

// The matrices have the same shape and do not overlap.
template <class T>
void copy_matrix(Matrix<const T> from, Matrix<T> to) {
  if (from.row_stride < from.col_stride) {
    from = from.transposed();
    to = to.transposed();
  }
  if (from.col_stride == 1) {
    constexpr int kShortRun = 16 / sizeof(T);
    if (to.col_stride == 1 && from.cols >= kLanes<T>) return copy_rows<kLanes<T>>(from, to);
    if (to.col_stride == 1 && from.cols >= kShortRun) return copy_rows<kShortRun>(from, to);
    if (to.row_stride == 1 && std::min(from.rows, from.cols) >= kLanes<T>) return copy_squares(from, to);
  }
  if (from.cols < kLanes<T> && from.cols < from.rows) {
    from = from.transposed();
    to = to.transposed();
  }
  for (int64_t row = 0; row < from.rows; ++row) {
#pragma GCC unroll 4
    for (int64_t col = 0; col < from.cols; ++col) to(row, col) = from(row, col);
  }
}

}  // namespace rushlight
