// Resizing along one dimension, as a product with a sparse matrix that has a row for each new element.
#include "kernels/bind.h"
#include "kernels/copy_matrix.h"
#include "kernels/loop_nest.h"

namespace rushlight {
namespace {

constexpr int kStripVectors = 4;
constexpr int64_t kStageBytes = 32768;

// Row i has the entries from starts[i] to starts[i + 1].
template <class T>
struct SparseRows {
  const int64_t *starts, *columns;
  const T* weights;

  // Fills `to` with kCount adjacent values from one row of this times `from`. A value is a T, or a vector of them.
  template <class Value, int kCount>
  RUSHLIGHT_INLINE void combine(int64_t row, const T* from, int64_t row_stride, T* to) const {
    constexpr int kWidth = sizeof(Value) / sizeof(T);
    Value sums[kCount];
    // Only negative zero adds nothing to every number, as a nearest neighbour needs.
    for (Value& sum : sums) sum = (starts[row] < starts[row + 1] ? T(-0.0) : T(0)) - Value{};
    for (int64_t entry = starts[row]; entry < starts[row + 1]; ++entry) {
      for (int i = 0; i < kCount; ++i) {
        Value term;
        std::memcpy(&term, from + columns[entry] * row_stride + i * kWidth, sizeof term);
        sums[i] += term * weights[entry];
      }
    }
    for (int i = 0; i < kCount; ++i) std::memcpy(to + i * kWidth, &sums[i], sizeof(Value));
  }

  // Both have contiguous rows of at least kCount vectors. The last strip overlaps the one before it.
  template <int kCount>
  void multiply_strips(Matrix<const T> from, Matrix<T> to) const {
    constexpr int64_t kWidth = kCount * kLanes<T>;
    for (int64_t row = 0; row < to.rows; ++row) {
      for (int64_t next = 0; next < to.cols; next += kWidth) {
        const int64_t col = std::min(next, to.cols - kWidth);
        combine<Vec<T>, kCount>(row, from.data + col, from.row_stride, to.data + row * to.row_stride + col);
      }
    }
  }

  void multiply_contiguous(Matrix<const T> from, Matrix<T> to) const {
    to.cols >= kStripVectors * kLanes<T> ? multiply_strips<kStripVectors>(from, to) : multiply_strips<1>(from, to);
  }

  void multiply_singly(Matrix<const T> from, Matrix<T> to) const {
    for (int64_t col = 0; col < to.cols; ++col) {
      for (int64_t row = 0; row < to.rows; ++row) combine<T, 1>(row, &from(0, col), from.row_stride, &to(row, col));
    }
  }

  // to = this times from. Vectors run along the rows, so other layouts are first copied into that one.
  void multiply(Matrix<const T> from, Matrix<T> to) const {
    if (from.col_stride == 1 && to.col_stride == 1 && to.cols >= kLanes<T>) return multiply_contiguous(from, to);
    alignas(64) T stage[kStageBytes / sizeof(T)];
    const int64_t fitting = static_cast<int64_t>(std::size(stage)) / (from.rows + to.rows) / kLanes<T>;
    const int64_t width = std::min(std::min<int64_t>(fitting, kStripVectors) * kLanes<T>, to.cols);
    if (width < kLanes<T>) return multiply_singly(from, to);
    const Matrix<T> given{stage, from.rows, width, width}, made{stage + from.rows * width, to.rows, width, width};
    for (int64_t next = 0; next < to.cols; next += width) {
      const int64_t col = std::min(next, to.cols - width);
      copy_matrix(from.block(0, col, from.rows, width), given);
      multiply_contiguous(given, made);
      copy_matrix<T>(made, to.block(0, col, to.rows, width));
    }
  }
};

// `starts` and `columns` are int64, and `weights` has the dtype of `x`.
void resample(int64_t dim, const Array& starts, const Array& columns, const Array& weights, const Array& x,
              const Array& out) {
  LoopNest others;
  for (int d = 0; d < x.ndim; ++d) {
    if (d != dim) others.add({x.shape[d], {out.strides[d], x.strides[d]}});
  }
  others.merge();
  with_float_type(x.dtype, [&]<class T>(T) {
    const SparseRows<T> matrix{starts.data<int64_t>(), columns.data<int64_t>(), weights.data<T>()};
    const Loop& across = others.loops[0];
    const int64_t longer = std::max(x.shape[dim], out.shape[dim]);
    const int64_t width = std::min(across.size, round_up(ceil_div(kTaskElements, longer), kStripVectors * kLanes<T>));
    const int64_t per_plane = ceil_div(across.size, width);
    parallel_ranges(per_plane * others.count(1), kTaskElements / (width * longer), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const auto part = [&](const Array& array, int which) {
          const Matrix<T> plane{array.data<T>() + others.offset(which, item / per_plane, 1), array.shape[dim],
                                across.size, array.strides[dim], across.strides[which]};
          return plane.block(0, item % per_plane * width, plane.rows, width);
        };
        matrix.multiply(part(x, 1), part(out, 0));
      }
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(resample);

}  // namespace rushlight
