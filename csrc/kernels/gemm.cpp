// A panel of six rows of a stays in L1 while the panels of b stream past it from L2. So c is written along its rows,
// and an a with contiguous rows needs no copy.
#include "kernels/gemm.h"

#include <array>
#include <cstring>
#include <utility>

#include "kernels/transpose.h"

namespace rushlight {
namespace {

constexpr int64_t kPackedRun = 8;  // Packing reads this many streams, and writes whole cache lines.
template <class T>
constexpr int kLine = 64 / sizeof(T);

// Packing

// Copies the whole panels of a matrix with contiguous rows, and returns the columns that they cover.
template <int kWidth, class T>
int64_t copy_panels(Matrix<const T> from, T* room) {
  const int64_t cols = from.cols / kWidth * kWidth;
  for (int64_t first = 0; first < from.rows; first += kPackedRun) {
    const int64_t last = std::min(first + kPackedRun, from.rows);
    for (int64_t col = 0; col < cols; col += kWidth) {
      for (int64_t k = first; k < last; ++k) {
        const T* source = from.data + k * from.row_stride + col;
        __builtin_prefetch(source + kPackedRun * from.row_stride, 0, 2);
        std::memcpy(room + col * from.rows + k * kWidth, source, kWidth * sizeof(T));
      }
    }
  }
  return cols;
}

// The same for a matrix with contiguous columns.
template <class T>
int64_t transpose_panels(Matrix<const T> from, T* room) {
  constexpr int kWidth = kTileCols<T>, kSide = kLanes<T>;
  const int64_t cols = from.cols / kWidth * kWidth;
  for (int64_t col = 0; col < cols; col += kSide) {
    T* to = room + col / kWidth * kWidth * from.rows + col % kWidth;
    int64_t k = 0;
    for (; k + kSide <= from.rows; k += kSide) {
      Vec<T> square[kSide];
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) {
        const T* source = from.data + (col + i) * from.col_stride + k;
        __builtin_prefetch(source + kSide * from.col_stride, 0, 2);
        square[i] = load(source);
      }
      transpose<T>(square);
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) store(to + (k + i) * kWidth, square[i]);
    }
    for (; k < from.rows; ++k) {
      for (int i = 0; i < kSide; ++i) to[k * kWidth + i] = from(k, col + i);
    }
  }
  return cols;
}

// Packs the columns from `first` on, whatever their strides.
template <int kWidth, class T>
void gather_panels(Matrix<const T> from, int64_t first, T* room) {
  for (int64_t col = first; col < from.cols; col += kWidth) {
    const int64_t width = std::min<int64_t>(kWidth, from.cols - col);
    T* panel = room + col * from.rows;
    if (width < kWidth) std::fill_n(panel, from.rows * kWidth, T{0});
    for (int64_t k = 0; k < from.rows; ++k) {
      for (int64_t i = 0; i < width; ++i) panel[k * kWidth + i] = from(k, col + i);
    }
  }
}

// The register tile

// c = addend + tile, where c is ragged or lies across the vectors.
template <class T>
__attribute__((noinline)) void store_slowly(const T* tile, Matrix<T> c, Matrix<const T> addend) {
  const int64_t whole = c.col_stride == 1 && addend.col_stride == 1 ? c.cols / kLanes<T> * kLanes<T> : 0;
  for (int64_t j = 0; j < whole; j += kLanes<T>) {
    for (int64_t i = 0; i < c.rows; ++i) {
      const Vec<T> sum = load(tile + i * kTileCols<T> + j);
      store(&c(i, j), addend.data ? load(&addend(i, j)) + sum : sum);
    }
  }
  for (int64_t j = whole; j < c.cols; ++j) {
    for (int64_t i = 0; i < std::min<int64_t>(c.rows, kTileRows); ++i) {
      const T sum = tile[i * kTileCols<T> + j];
      c(i, j) = addend.data ? addend(i, j) + sum : sum;
    }
  }
}

// Left alone, GCC for Arm loads the elements of all six rows of a at once, and spills sums to make room for them.
RUSHLIGHT_INLINE void keep_order() {
#if defined(__aarch64__)
  asm volatile("");
#endif
}

// Unlike `splat`, it does no arithmetic, which could change a pair that reads as a NaN.
RUSHLIGHT_INLINE Vec<uint32_t> broadcast_bits(const float& value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return splat(bits);
}

// With kPaired, each float holds two bfloat16. Assembly needs no compiler flag, which would let such instructions
// into code that runs on every processor with AVX-512.
template <bool kPaired, class T>
RUSHLIGHT_INLINE Vec<T> add_product(Vec<T> sum, const T& a, Vec<T> b) {
  if constexpr (kPaired) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(b), "v"(broadcast_bits(a)));
    return sum;
  } else {
    return sum + a * b;
  }
}

// Fills the tile of c at (row, col).
template <class T, bool kPaired, int kRows, int kVectors>
RUSHLIGHT_INLINE void multiply_tile(const T* a, int64_t a_row_stride, int64_t a_step, const T* b, int64_t b_step,
                                    int64_t depth, const Matrix<T>& c, const Matrix<const T>& addend, int64_t row,
                                    int64_t col) {
  constexpr int kSide = kLanes<T>;
  Vec<T> sums[kRows][kVectors];
  const auto each = [&](auto&& body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) body(sums[i][v], i, v * kSide);
    }
  };
  T* const out = &c(row, col);
  const int64_t out_stride = c.row_stride;
  each([&](Vec<T>& sum, int i, int j) {
    sum = Vec<T>{};
    if (j % kLine<T> == 0) __builtin_prefetch(out + i * out_stride + j + kLine<T> - 1, 1);
  });

#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, a += a_step, b += b_step) {
    each([&](Vec<T>& sum, int i, int j) {
      // When a vector is a whole cache line, b flows out of L2 faster than the processor prefetches it.
      if (kSide == kLine<T> && i == 0) __builtin_prefetch(b + 8 * kTileCols<T> + j);
      if (i % 2 == 0 && j == 0) keep_order();
      sum = add_product<kPaired, T>(sum, a[i * a_row_stride], load(b + j));
    });
  }

  if (col + kVectors * kSide > c.cols || c.col_stride != 1 || addend.col_stride > 1) [[unlikely]] {
    T tile[kRows * kTileCols<T>];
    each([&](Vec<T>& sum, int i, int j) { store(tile + i * kTileCols<T> + j, sum); });
    store_slowly(tile, c.block(row, col, kRows, kTileCols<T>), addend.block(row, col, kRows, kTileCols<T>));
    return;
  }
  if (addend.data) {
    const T* const start = &addend(row, col);
    const int64_t stride = addend.row_stride;
    if (addend.col_stride) {
      each([&](Vec<T>& sum, int i, int j) { sum += load(start + i * stride + j); });
    } else {
      each([&](Vec<T>& sum, int i, int) { sum += start[i * stride]; });
    }
  }
  each([&](Vec<T>& sum, int i, int j) { store(out + i * out_stride + j, sum); });
}

// Fills the tiles of kRows rows of c, from the column `first` to `last`.
template <class T, bool kPaired, int kRows, int kVectors>
void multiply_strip(const LeftPanels<T>& a, const RightPanels<T>& b, int64_t depth, const Matrix<T>& c,
                    const Matrix<const T>& addend, int64_t row, int64_t first, int64_t last) {
  const T* const left = a.data + row / kTileRows * a.panel_stride;
  const T* right = b.from(0, first).data;
  constexpr int kLinesPerTile = kVectorBytes == 64 ? 8 : 2;
  int64_t fetched = 0;
  for (int64_t col = first; col < last; col += kTileCols<T>, right += b.panel_stride) {
    // The next panel of a arrives a little at a time, while this one is in use.
    for (int line = 0; line < kLinesPerTile && fetched < depth; ++line, fetched += kLine<T>) {
      for (int i = 0; i < kRows; ++i) {
        const int64_t offset = a.step == 1 ? i * a.row_stride + fetched : fetched * kTileRows + i * kLine<T>;
        __builtin_prefetch(left + a.panel_stride + offset, 0, 2);
      }
    }
    multiply_tile<T, kPaired, kRows, kVectors>(left, a.row_stride, a.step, right, b.step, depth, c, addend, row, col);
  }
}

template <class T, bool kPaired, int... kIndex>
constexpr auto list_strips(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_strip<T, kPaired, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

template <class T, bool kPaired>
auto strip_kernel(int64_t rows, int64_t vectors) {
  static constexpr auto kAll = list_strips<T, kPaired>(std::make_integer_sequence<int, kTileRows * kTileVectors>{});
  return kAll[(rows - 1) * kTileVectors + vectors - 1];
}

// Blocking

// The size of the equal blocks, each at most `most` and a multiple of `unit`, that cover `size`.
constexpr int64_t even_block(int64_t size, int64_t most, int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, most)), unit);
}

template <class T>
bool worth_packing_left(Matrix<const T> a, int64_t cols) {
  return a.col_stride * sizeof(T) > 256 && cols > kTileCols<T>;
}

template <class T>
bool needs_packing_right(Matrix<const T> b, int64_t rows) {
  if (b.col_stride != 1 || b.cols % kLanes<T>) return true;
  return b.row_stride * sizeof(T) > 256 && rows > kTileRows;
}

// Whether to compute the transpose of c, from the transposes of b and a.
template <class T>
bool is_better_transposed(Matrix<const T> a, Matrix<const T> b, Matrix<T> c) {
  // If both operands run along the depth, one must be transposed as it is packed. Choosing a much smaller one repays
  // storing c across the vectors. Either way gives the same bits, so the cut into tasks may decide.
  if (a.col_stride == 1 && b.row_stride == 1 && c.col_stride == 1) {
    // Lanes that the rows leave empty must cost less than the packing, which is worth about twelve rows.
    return round_up(c.rows, kLanes<T>) < c.rows + 12 && c.rows <= 64 && 2 * c.rows <= c.cols && 8 * c.rows <= a.cols;
  }
  return c.col_stride != 1 && c.row_stride == 1 && c.rows > 4;  // Fewer rows would fill too little of a vector.
}

}  // namespace

template <class T>
LeftPanels<T> pack_left(Matrix<const T> a, T* room) {
  const Matrix<const T> columns = a.transposed();
  gather_panels<kTileRows>(columns, a.row_stride == 1 ? copy_panels<kTileRows>(columns, room) : 0, room);
  return {room, a.cols * kTileRows, 1, kTileRows};
}

template <class T>
RightPanels<T> pack_right(Matrix<const T> b, T* room) {
  int64_t done = 0;
  if (b.col_stride == 1) {
    done = copy_panels<kTileCols<T>>(b, room);
  } else if (b.row_stride == 1) {
    done = transpose_panels(b, room);
  }
  gather_panels<kTileCols<T>>(b, done, room);
  return right_packed<T>(room, b.rows);
}

template <class T, bool kPaired>
void multiply_panels(const LeftPanels<T>& a, const RightPanels<T>& b, int64_t depth, const Matrix<T>& c,
                     const Matrix<const T>& addend) {
  const int64_t whole = c.cols / kTileCols<T> * kTileCols<T>, last_vectors = ceil_div(c.cols - whole, kLanes<T>);
  for (int64_t row = 0; row < c.rows; row += kTileRows) {
    const int64_t rows = std::min<int64_t>(kTileRows, c.rows - row);
    if (whole) strip_kernel<T, kPaired>(rows, kTileVectors)(a, b, depth, c, addend, row, 0, whole);
    if (last_vectors) strip_kernel<T, kPaired>(rows, last_vectors)(a, b, depth, c, addend, row, whole, c.cols);
  }
}

template <class T>
int64_t gemm_scratch(int64_t rows, int64_t cols, int64_t depth) {
  const int64_t side = std::max(rows, cols);  // The operands may trade places.
  const int64_t right = packed_right_size<T>(std::min(depth, 2 * kBlockDepth), std::min(side, kBlockCols<T>));
  return std::min(right, kBlockDepth * kBlockCols<T>) +
         packed_left_size(std::min(side, kBlockRows), std::min(depth, kBlockDepth));
}

template <class T>
void gemm(Matrix<const T> a, Matrix<const T> b, Matrix<T> c, Matrix<const T> addend, T* scratch) {
  if (c.rows == 0 || c.cols == 0) return;
  if (is_better_transposed(a, b, c)) {
    a = std::exchange(b, a.transposed()).transposed();
    c = c.transposed(), addend = addend.transposed();
  }
  if (a.cols == 0) return multiply_panels<T>({a.data, 0, 0, 0}, {b.data, 0, 0}, 0, c, addend);

  const int64_t height = even_block(c.rows, kBlockRows, kTileRows);
  // An a that is never packed can have deeper, and so narrower, blocks. They halve the passes over c.
  const int64_t depth = even_block(a.cols, a.col_stride == 1 ? 2 * kBlockDepth : kBlockDepth, 1);
  const int64_t width = even_block(c.cols, kBlockCols<T> / ceil_div(depth, kBlockDepth), kTileCols<T>);
  T* const left_room = scratch + packed_right_size<T>(depth, width);
  for (int64_t row = 0; row < c.rows; row += height) {
    for (int64_t k = 0; k < a.cols; k += depth) {
      const Matrix<const T> rows = a.block(row, k, height, depth);
      const LeftPanels<T> left = worth_packing_left(rows, c.cols) ? pack_left(rows, left_room) : left_in_place(rows);
      for (int64_t col = 0; col < c.cols; col += width) {
        const Matrix<const T> cols = b.block(k, col, depth, width);
        const RightPanels<T> right =
            needs_packing_right(cols, rows.rows) ? pack_right(cols, scratch) : right_in_place(cols);
        const Matrix<T> target = c.block(row, col, height, width);
        multiply_panels<T>(left, right, rows.cols, target, k ? target : addend.block(row, col, height, width));
      }
    }
  }
}

#define RUSHLIGHT_INSTANTIATE(T)                                                                        \
  template LeftPanels<T> pack_left(Matrix<const T>, T*);                                                \
  template RightPanels<T> pack_right(Matrix<const T>, T*);                                              \
  template void multiply_panels(const LeftPanels<T>&, const RightPanels<T>&, int64_t, const Matrix<T>&, \
                                const Matrix<const T>&);                                                \
  template int64_t gemm_scratch<T>(int64_t, int64_t, int64_t);                                          \
  template void gemm(Matrix<const T>, Matrix<const T>, Matrix<T>, Matrix<const T>, T*)

RUSHLIGHT_INSTANTIATE(float);
RUSHLIGHT_INSTANTIATE(double);

#if defined(__AVX512F__)
template void multiply_panels<float, true>(const LeftPanels<float>&, const RightPanels<float>&, int64_t,
                                           const Matrix<float>&, const Matrix<const float>&);
#endif

}  // namespace rushlight
