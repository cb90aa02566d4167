// Arrays whose last two dimensions are matrices, and whose others broadcast to a common batch.
#pragma once

#include <cstdint>

#include "kernels/array.h"
#include "kernels/gemm.h"

namespace rushlight {

inline int64_t batch_count(const Array& array) {
  int64_t count = 1;
  for (int d = 0; d < array.ndim - 2; ++d) count *= array.shape[d];
  return count;
}

// The stride with which `array` is read along the dimension `back` places from the end, when it is broadcast.
inline int64_t stride_from_end(const Array& array, int back) {
  const int d = array.ndim - back;
  return d >= 0 && array.shape[d] > 1 ? array.strides[d] : 0;
}

// The matrix of `array` that meets the matrix `index` of `batch`, broadcast to rows x cols. None gives no matrix.
template <class T>
Matrix<T> matrix_at(const Array& array, const Array& batch, int64_t index, int64_t rows, int64_t cols) {
  if (!array) return {};
  T* data = array.data<T>();
  for (int back = 3; back <= batch.ndim; ++back) {
    const int64_t size = batch.shape[batch.ndim - back];
    data += index % size * stride_from_end(array, back);
    index /= size;
  }
  // A single row or column counts as contiguous.
  return {data, rows, cols, rows > 1 ? stride_from_end(array, 2) : 1, cols > 1 ? stride_from_end(array, 1) : 1};
}

// The matrix `index` of `array` itself.
template <class T>
Matrix<T> matrix_at(const Array& array, int64_t index = 0) {
  if (!array) return {};
  return matrix_at<T>(array, array, index, array.shape[array.ndim - 2], array.shape[array.ndim - 1]);
}

}  // namespace rushlight
