// out = beta addend + alpha left right, for batches of matrices: cuts the work into tasks for `gemm`.
#include <bit>
#include <utility>

#include "kernels/batch.h"
#include "kernels/bind.h"
#include "kernels/copy_tile.h"
#include "kernels/gemm.h"
#include "kernels/pairs.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

constexpr int64_t kNarrow = 4;               // A result of so few columns would waste most of a register tile.
constexpr int64_t kFewRows = 8;              // So few rows do not repay packing the right operand.
constexpr int64_t kWorkPerThread = 1 << 18;  // In multiplications. Less does not repay waking a thread.

// Shapes

// Inserts a dimension of size 1, so that it comes `back` places from the end.
void unsqueeze(Array& array, int back) {
  if (array.ndim + 1 < back) return;
  const int d = array.ndim + 1 - back;
  for (int64_t* values : {array.shape, array.strides}) {
    std::copy_backward(values + d, values + array.ndim, values + array.ndim + 1);
    values[d] = 1;
  }
  ++array.ndim;
}

// Swaps the dimension `back` places from the end with the next.
void swap_dims(Array& array, int back) {
  while (array.ndim < back) unsqueeze(array, array.ndim + 1);
  const int d = array.ndim - back;
  std::swap(array.shape[d], array.shape[d + 1]);
  std::swap(array.strides[d], array.strides[d + 1]);
}

void swap_last_two(Array& array) { swap_dims(array, 2); }

bool has_contiguous_rows(const Array& array) { return stride_from_end(array, 1) == 1; }

struct Product {
  Array left, right, addend, out;

  int64_t rows() const { return out.shape[out.ndim - 2]; }
  int64_t cols() const { return out.shape[out.ndim - 1]; }
  int64_t depth() const { return left.shape[left.ndim - 1]; }

  void make_matrices(bool transpose_left, bool transpose_right) {
    if (right.ndim == 1) {
      for (Array* array : {&right, &addend, &out}) unsqueeze(*array, 1);
    } else if (transpose_right) {
      swap_last_two(right);
    }
    if (left.ndim == 1) {
      for (Array* array : {&left, &addend, &out}) unsqueeze(*array, 2);
    } else if (transpose_left) {
      swap_last_two(left);
    }
  }

  // Matrices that lie one below the other and share their right operand are one tall matrix.
  void fold_batch_into_rows() {
    while (out.ndim > 2) {
      const int64_t height = rows(), count = out.shape[out.ndim - 3];
      const auto continues = [&](const Array& array) {
        return height == 1 || count == 1 || stride_from_end(array, 3) == height * stride_from_end(array, 2);
      };
      if (right.ndim > 2 || !continues(left) || !continues(addend) || !continues(out)) return;
      for (Array* array : {&left, &addend, &out}) {
        if (array->ndim < 3) continue;
        const int d = array->ndim - 3;
        array->strides[d] = stride_from_end(*array, height == 1 ? 3 : 2);
        array->shape[d] = count * height;
        array->strides[d + 1] = array->strides[d + 2];
        array->shape[d + 1] = array->shape[d + 2];
        --array->ndim;
      }
    }
  }

  // Where they do not lie so, the longer of the batch and the rows serves as the rows: right is packed for each matrix.
  void lengthen_rows() {
    if (out.ndim < 3 || out.shape[out.ndim - 3] <= rows() || stride_from_end(right, 3)) return;
    if (!has_contiguous_rows(left) || !has_contiguous_rows(out)) return;
    for (Array* array : {&left, &addend, &out}) swap_dims(*array, 3);
  }

  void transpose() {
    std::swap(left, right);
    for (Array* array : {&left, &right, &addend, &out}) swap_last_two(*array);
  }
};

// How many pieces the depth is cut into, so that a small result still has work for several threads. This changes the
// order of the additions, so it must depend on the shape alone.
int64_t depth_cuts(int64_t results, int64_t depth) {
  if (results > 128 * 256 || results * depth < 2 * kWorkPerThread) return 1;
  const auto most = static_cast<uint64_t>(std::clamp<int64_t>(depth / 512, 1, 16));
  return static_cast<int64_t>(std::bit_floor(most));
}

int useful_threads(int64_t results, int64_t depth) {
  // Writing a result, or reading an operand that is used only once, costs as much as several multiplications.
  return static_cast<int>(std::clamp<int64_t>(results * (depth + 16) / kWorkPerThread, 1, thread_count()));
}

// Products of one task

// c = addend + a `vector`, for at most kTileRows contiguous rows. The compiler need not round the rows of such a group
// alike, so no cut between tasks may shift the groups.
template <class S, class T>
RUSHLIGHT_INLINE void dot_rows(Matrix<const S> a, const T* vector, Matrix<T> c, Matrix<const T> addend) {
  const int64_t whole = a.cols / kLanes<T> * kLanes<T>;
  const S* rows[kTileRows];
  Vec<T> sums[kTileRows] = {};
  for (int i = 0; i < kTileRows; ++i) rows[i] = &a(std::min<int64_t>(i, a.rows - 1), 0);
  for (int64_t k = 0; k < whole; k += kLanes<T>) {
    for (int i = 0; i < kTileRows; ++i) sums[i] += load_wide(rows[i] + k) * load(vector + k);
  }
  if (whole < a.cols) {
    const Vec<T> rest = load_first(vector + whole, a.cols - whole);
    for (int i = 0; i < kTileRows; ++i) sums[i] += load_wide(rows[i] + whole, a.cols - whole) * rest;
  }
  T totals[kTileRows];
  for (int i = 0; i < kTileRows; ++i) totals[i] = sum_lanes<T>(sums[i]);
  for (int64_t i = 0; i < c.rows; ++i) c(i, 0) = addend.data ? addend(i, 0) + totals[i] : totals[i];
}

// For a b of at most kNarrow columns: each group of rows of a meets all of them while it is in L1.
template <class S, class T>
void multiply_by_dots(Matrix<const S> a, Matrix<const S> b, Matrix<T> c, Matrix<const T> addend) {
  constexpr int64_t kRun = 4096 / sizeof(T);
  alignas(64) T copies[kNarrow][kRun];
  for (int64_t first = 0; first < a.cols; first += kRun, addend = c) {
    const Matrix<const S> given = b.block(first, 0, kRun, kNarrow).transposed();
    Matrix<const T> columns{copies[0], given.rows, given.cols, kRun};
    if constexpr (!kIsNarrow<S>) columns = given.col_stride == 1 ? given : columns;
    if (columns.data == copies[0]) copy_tile(given, Matrix<T>{copies[0], given.rows, given.cols, kRun});
    for (int64_t top = 0; top < c.rows; top += kTileRows) {
      for (int64_t j = 0; j < c.cols; ++j) {
        dot_rows(a.block(top, first, kTileRows, kRun), &columns(j, 0), c.block(top, j, kTileRows, 1),
                 addend.block(top, j, kTileRows, 1));
      }
    }
  }
}

// For an a of few rows: b is used once, so it is read in place, a few long rows at a time.
template <class T>
void multiply_streaming(Matrix<const T> a, Matrix<const T> b, Matrix<T> c, Matrix<const T> addend, T* scratch) {
  const int64_t run = a.rows > kTileRows ? 32 : 16;  // More rows make the passes over c dearer.
  const int64_t whole = c.cols / kLanes<T> * kLanes<T>;
  for (int64_t k = 0; k < a.cols; k += run) {
    const Matrix<const T> left = a.block(0, k, a.rows, run);
    multiply_panels<T>(left_in_place(left), right_in_place(b.block(k, 0, run, whole)), left.cols,
                       c.block(0, 0, c.rows, whole), k ? c : addend);
  }
  const auto rest = [&](auto matrix) { return matrix.block(0, whole, matrix.rows, matrix.cols); };
  if (whole < c.cols) gemm<T>(a, rest(b), rest(c), rest(addend), scratch);
}

enum class Method { Tiles, Dots, Streaming };

// Transposes the product if that suits the method. Methods round differently, so only the layouts may decide.
Method choose_method(Product& product) {
  const bool is_narrow = std::min(product.rows(), product.cols()) <= kNarrow && product.depth() >= 16;
  if (is_narrow) {
    for (int turn = 0; turn < 2; ++turn, product.transpose()) {
      if (product.cols() <= kNarrow && has_contiguous_rows(product.left)) return Method::Dots;
    }
  }
  // Vectors run along the rows of the result, which should therefore be long and contiguous.
  if (is_narrow ? product.cols() < product.rows() : stride_from_end(product.out, 2) == 1) product.transpose();
  const bool streams = product.rows() <= kFewRows && product.cols() >= 256;
  return streams && has_contiguous_rows(product.right) && has_contiguous_rows(product.out) ? Method::Streaming
                                                                                           : Method::Tiles;
}

template <class T>
void multiply_by(Method method, Matrix<const T> a, Matrix<const T> b, Matrix<T> c, Matrix<const T> addend, T* scratch) {
  switch (method) {
    case Method::Tiles: return gemm<T>(a, b, c, addend, scratch);
    case Method::Dots: return multiply_by_dots(a, b, c, addend);
    case Method::Streaming: return multiply_streaming<T>(a, b, c, addend, scratch);
  }
}

// bfloat16

// A task widens its operands a block at a time, sums in float32, and rounds its block of the result once.
constexpr int64_t kWidenedSide = 576, kWidenedDepth = 512;
static_assert(kWidenedSide % kTileRows == 0 && kWidenedSide % kTileCols<float> == 0);

// An odd number of cache lines, so that rows do not compete for one set of the cache.
constexpr int64_t padded(int64_t length) { return (ceil_div(length, 16) | 1) * 16; }

// Room for a block of `side` by `other`, which may lie either way.
constexpr int64_t widened_size(int64_t side, int64_t other) { return padded(side) * padded(other); }

Matrix<const float> widen(Matrix<const BFloat16> from, float* room) {
  if (from.row_stride == 1 && from.col_stride != 1) return widen(from.transposed(), room).transposed();
  const Matrix<float> to{room, from.rows, from.cols, padded(from.cols), 1};
  copy_tile(from, to);
  return to;
}

// sum = addend + a b, where `addend` is nothing or `sum`.
void multiply_by(Method method, Matrix<const BFloat16> a, Matrix<const BFloat16> b, Matrix<float> sum,
                 Matrix<const float> addend, float* scratch) {
  if (method == Method::Dots) return multiply_by_dots(a, b, sum, addend);
  if constexpr (kMayHavePairs) {
    if (method == Method::Tiles && has_quick_pairs()) return multiply_pairs(a, b, sum, addend, scratch);
  }
  // What is used only once must not leave L1 on its way.
  const int64_t depth = std::min<int64_t>(a.cols, method == Method::Streaming ? 16 : kWidenedDepth);
  float* const right_room = scratch + widened_size(a.rows, depth);
  float* const work = right_room + widened_size(b.cols, depth);
  for (int64_t k = 0; k < a.cols; k += depth, addend = sum) {
    const Matrix<const float> left = widen(a.block(0, k, a.rows, depth), scratch);
    multiply_by<float>(method, left, widen(b.block(k, 0, depth, b.cols), right_room), sum, addend, work);
  }
}

// Tasks

struct Grid {
  int64_t height, width, down, across;
};

// Cuts each result into blocks, so that `count` results give all threads equal shares. No bit depends on these cuts.
template <class S>
Grid cut_result(const Product& product, Method method, int64_t count, int threads) {
  using T = Wide<S>;
  const int64_t rows = product.rows(), cols = product.cols();
  // Every block packs its part of right, but a left with contiguous rows is read in place. Then tall blocks are best.
  const bool is_in_place = !kIsNarrow<S> && method == Method::Tiles && has_contiguous_rows(product.left);
  const int64_t tallness = is_in_place ? kBlockRows / kBlockCols<T> : 1;
  const int64_t side = kIsNarrow<S> ? kWidenedSide : kBlockRows;
  int64_t down = ceil_div(rows, side), across = ceil_div(cols, side / tallness);
  while (count * down * across < 8 * threads && count * down * across % threads) {
    if (cols / across * tallness >= rows / down && cols / across >= 2 * kTileCols<T>) {
      ++across;
    } else if (rows / down >= 2 * kTileRows) {
      ++down;
    } else {
      break;
    }
  }
  const int64_t height = round_up(ceil_div(rows, down), kTileRows),
                width = round_up(ceil_div(cols, across), kTileCols<T>);
  return {height, width, ceil_div(rows, height), ceil_div(cols, width)};
}

// c = beta addend + alpha (the sum of `count` matrices like `sum`, which lie `distance` elements apart).
// If there are several, their rows are contiguous. Either `sum` or `addend` may be c.
template <class S, class T>
void finish(Matrix<T> sum, int64_t count, int64_t distance, T alpha, T beta, Matrix<const S> addend, Matrix<S> c) {
  for (int64_t i = 0; i < c.rows; ++i) {
    T* const row = &sum(i, 0);
    for (int64_t piece = 1; piece < count; ++piece) {
      for (int64_t j = 0; j < c.cols; ++j) row[j] += row[piece * distance + j];
    }
    if (!addend.data) {
      for (int64_t j = 0; j < c.cols; ++j) c(i, j) = S(alpha * sum(i, j));
      continue;
    }
    for (int64_t j = 0; j < c.cols; ++j) sum(i, j) *= alpha;
    for (int64_t j = 0; j < c.cols; ++j) c(i, j) = S(sum(i, j) + beta * addend(i, j));
  }
}

template <class S, class T = Wide<S>>
int64_t scratch_per_thread(int64_t side, int64_t depth) {
  int64_t widened = 0;
  if constexpr (kIsNarrow<S>) {
    side = std::min(side, kWidenedSide), depth = std::min(depth, kWidenedDepth);
    widened = widened_size(side, side) + 2 * widened_size(side, depth);
  }
  return Scratch::room<T>(widened + gemm_scratch<T>(side, side, depth));
}

template <class S, class T = Wide<S>>
void multiply(Product& product, T alpha, T beta, Scratch scratch) {
  const Method method = choose_method(product);
  const Array &left = product.left, &right = product.right, &addend = product.addend, &out = product.out;
  const int64_t rows = product.rows(), cols = product.cols(), depth = product.depth();
  const int64_t count = batch_count(out), results = count * rows * cols;
  const int64_t cuts = depth_cuts(results, depth), piece_depth = ceil_div(depth, cuts);
  T* const pieces = cuts > 1 ? scratch.take<T>(cuts * results) : nullptr;
  const auto piece_at = [&](int64_t piece, int64_t index) {
    return Matrix<T>{pieces + piece * results + index * rows * cols, rows, cols, cols, 1};
  };
  const int64_t each = scratch_per_thread<S>(std::max(rows, cols), depth);
  const int threads = std::min(useful_threads(results, depth), scratch.workers(each));
  const Grid grid = cut_result<S>(product, method, count * cuts, threads);
  const bool scaled = alpha != 1 || beta != 1;

  const auto multiply_block = [&](int64_t block, int worker) {
    const int64_t col = block % grid.across * grid.width, row = block / grid.across % grid.down * grid.height;
    const int64_t piece = block / grid.across / grid.down % cuts, index = block / grid.across / grid.down / cuts;
    const int64_t k = piece * piece_depth;
    const auto a = matrix_at<const S>(left, out, index, rows, depth).block(row, k, grid.height, piece_depth);
    const auto b = matrix_at<const S>(right, out, index, depth, cols).block(k, col, piece_depth, grid.width);
    const auto bias = matrix_at<const S>(addend, out, index, rows, cols).block(row, col, grid.height, grid.width);
    const Matrix<S> c = matrix_at<S>(out, out, index, rows, cols).block(row, col, grid.height, grid.width);
    T* const work = reinterpret_cast<T*>(scratch.address + worker * each);
    if (pieces) return multiply_by(method, a, b, piece_at(piece, index).block(row, col, c.rows, c.cols), {}, work);
    if constexpr (kIsNarrow<S>) {
      const Matrix<T> sum{work, c.rows, c.cols, padded(c.cols), 1};
      const bool starts_from_bias = bias.data && !scaled;
      if (starts_from_bias) copy_tile(bias, sum);
      multiply_by(method, a, b, sum, starts_from_bias ? sum : Matrix<T>{}, work + widened_size(c.rows, c.cols));
      scaled ? finish(sum, 1, 0, alpha, beta, bias, c) : copy_tile<S, T>(sum, c);
    } else {
      multiply_by(method, a, b, c, scaled ? Matrix<const T>{} : bias, work);
      if (scaled) finish(c, 1, 0, alpha, beta, bias, c);
    }
  };
  // A task takes several tiny matrices, or the threads would spend their time contending for the next.
  const int64_t blocks = count * cuts * grid.down * grid.across;
  const int64_t grain = ceil_div(kWorkPerThread / 4, grid.height * grid.width * (piece_depth + 16));
  parallel_tasks(ceil_div(blocks, grain), threads, [&](int64_t task, int worker) {
    for (int64_t block = task * grain; block < std::min(blocks, (task + 1) * grain); ++block) {
      multiply_block(block, worker);
    }
  });

  for (int64_t index = 0; pieces && index < count; ++index) {
    finish(piece_at(0, index), cuts, results, alpha, beta, matrix_at<const S>(addend, out, index, rows, cols),
           matrix_at<S>(out, out, index, rows, cols));
  }
}

// Either operand may be a vector, as in `matmul`. `out` has fewer than kMaxDims dimensions.
// If alpha and beta are 1, `addend` may be `out`.
void product(bool transpose_left, bool transpose_right, double alpha, double beta, const Array& left,
             const Array& right, const Array& addend, const Array& out, Scratch scratch) {
  Product product{left, right, beta == 0 ? Array{} : addend, out};
  product.make_matrices(transpose_left, transpose_right);
  product.fold_batch_into_rows();
  product.lengthen_rows();
  with_stored_type(out.dtype, [&]<class S>(S) { multiply<S>(product, Wide<S>(alpha), Wide<S>(beta), scratch); });
}
RUSHLIGHT_KERNEL(product);

// `side` bounds the rows, with any batch folded into them, and the columns.
int64_t product_scratch(int64_t results, int64_t side, int64_t depth, int64_t itemsize) {
  const DType dtype = itemsize == 2 ? DType::BFloat16 : itemsize == 4 ? DType::Float32 : DType::Float64;
  return with_stored_type(dtype, [&]<class S>(S) {
    const int64_t cuts = depth_cuts(results, depth);
    return (cuts > 1 ? Scratch::room<Wide<S>>(cuts * results) : 0) +
           useful_threads(results, depth) * scratch_per_thread<S>(side, depth);
  });
}
RUSHLIGHT_KERNEL(product_scratch);

}  // namespace
}  // namespace rushlight
