// Copies a tile between any strides and element types, on one thread.
#pragma once

#include <algorithm>
#include <type_traits>

#include "kernels/bfloat16.h"
#include "kernels/copy_matrix.h"

namespace rushlight {

// An element of a bool array. Memory from NumPy may hold any byte there, which a C++ bool may not.
enum class Flag : uint8_t {};

template <class To, class From>
RUSHLIGHT_INLINE To convert_element(From value) {
  if constexpr (std::is_same_v<To, Flag> != std::is_same_v<From, Flag>) {
    return static_cast<To>(value != From{});
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void copy_tile(Matrix<const From> from, Matrix<To> to) {
  if constexpr (std::is_same_v<To, From> && std::is_floating_point_v<To>) {
    const bool transposes = from.row_stride == 1 && from.col_stride > 1;
    if (transposes || to.cols < kLanes<To>) return copy_matrix(from, to);
  }
  const int64_t cols = to.cols;
  for (int64_t row = 0; row < to.rows; ++row) {
    const From* source = from.data + row * from.row_stride;
    To* target = to.data + row * to.row_stride;
    if (to.col_stride == 1 && from.col_stride == 1) {
      for (int64_t col = 0; col < cols; ++col) target[col] = convert_element<To>(source[col]);
    } else if (to.col_stride == 1 && from.col_stride == -1) {
      for (int64_t col = 0; col < cols; ++col) target[col] = convert_element<To>(source[-col]);
    } else if (to.col_stride == 1 && from.col_stride == 0) {
      std::fill_n(target, cols, convert_element<To>(*source));
    } else {
      for (int64_t col = 0; col < cols; ++col) {
        target[col * to.col_stride] = convert_element<To>(source[col * from.col_stride]);
      }
    }
  }
}

}  // namespace rushlight
