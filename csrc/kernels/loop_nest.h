// Nested loops over several arrays of one shape and any strides.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "kernels/array.h"
#include "kernels/parallel.h"

namespace rushlight {

inline constexpr int kMaxArrays = 5;
inline constexpr int64_t kTaskElements = 16384;  // A few microseconds of the cheapest work.

// A number of elements for each array.
using Offsets = std::array<int64_t, kMaxArrays>;

struct Loop {
  int64_t size = 1;
  Offsets strides = {};
};

// Loops from the innermost outwards. Those past `depth` run once.
struct LoopNest {
  int depth = 0;
  Loop loops[kMaxDims];

  // Keeps the loops in the memory order of the first array, with those that do not move in it outermost.
  void add(const Loop& loop) {
    if (loop.size == 1) return;
    const auto rank = [](const Loop& each) { return each.strides[0] ? each.strides[0] : INT64_MAX; };
    int place = depth++;
    for (; place > 0 && rank(loops[place - 1]) >= rank(loop); --place) loops[place] = loops[place - 1];
    loops[place] = loop;
  }

  // Joins each loop with the next if that just continues it in every array.
  void merge() {
    int last = 0;
    for (int d = 1; d < depth; ++d) {
      const Loop next = std::exchange(loops[d], Loop{});
      bool continues = true;
      for (int i = 0; i < kMaxArrays; ++i) continues &= next.strides[i] == loops[last].strides[i] * loops[last].size;
      if (continues) {
        loops[last].size *= next.size;
      } else {
        loops[++last] = next;
      }
    }
    depth = std::min(depth, last + 1);
  }

  // The iterations of the loops from `first` outwards.
  int64_t count(int first = 0) const {
    int64_t product = 1;
    for (int d = first; d < depth; ++d) product *= loops[d].size;
    return product;
  }

  // Where one of those iterations lies in `array`.
  int64_t offset(int array, int64_t index, int first = 0) const {
    int64_t total = 0;
    for (int d = first; d < depth - 1; index /= loops[d++].size) {
      total += index % loops[d].size * loops[d].strides[array];
    }
    return first < depth ? total + index * loops[depth - 1].strides[array] : 0;
  }
};

// The two inner loops of a nest, cut into rectangles. The first array gives the shape, and the others broadcast to it.
// Unlike elsewhere, those others may have negative strides.
class Tiling {
 public:
  Tiling(const Array* const* arrays, int count) : arrays_(count) {
    const Array& first = *arrays[0];
    for (int d = 0; d < first.ndim; ++d) {
      Loop loop{first.shape[d]};
      for (int i = 0; i < count; ++i) {
        const int own = d - (first.ndim - arrays[i]->ndim);
        if (own >= 0 && arrays[i]->shape[own] > 1) loop.strides[i] = arrays[i]->strides[own];
      }
      nest_.add(loop);
    }
    nest_.merge();
    face_transposed_array();
  }

  int64_t row_stride(int array) const { return nest_.loops[1].strides[array]; }
  int64_t col_stride(int array) const { return nest_.loops[0].strides[array]; }

  // Calls body(offsets, rows, cols) in parallel on tiles of at most `area` elements and `most_rows` rows, counting each
  // row as a multiple of `unit`. `area` and `unit` are powers of two.
  template <class Body>
  void for_each(int64_t area, int64_t most_rows, int64_t unit, const Body& body) const {
    const int64_t all_cols = nest_.loops[0].size, all_rows = nest_.loops[1].size;
    if (nest_.depth <= 2 && all_rows <= most_rows && all_rows * round_up(all_cols, unit) <= area) {
      return body(Offsets{}, all_rows, all_cols);
    }
    const int64_t cols = std::min(all_cols, transposed_ ? kTransposedCols : area);
    const int64_t rows = std::min({all_rows, most_rows, area / round_up(cols, unit)});
    const int64_t across = ceil_div(all_cols, cols), per_plane = across * ceil_div(all_rows, rows);
    parallel_ranges(per_plane * nest_.count(2), ceil_div(kTaskElements, rows * cols), [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t plane = tile / per_plane, row = tile % per_plane / across * rows, col = tile % across * cols;
        Offsets offsets;
        for (int i = 0; i < arrays_; ++i) {
          offsets[i] = nest_.offset(i, plane, 2) + row * row_stride(i) + col * col_stride(i);
        }
        body(offsets, std::min(rows, all_rows - row), std::min(cols, all_cols - col));
      }
    });
  }

 private:
  static constexpr int64_t kTransposedCols = 64;

  // If an array lies in another order, make its innermost loop the rows, so that a tile uses whole cache lines of it.
  void face_transposed_array() {
    for (int i = 1; i < arrays_ && !transposed_; ++i) {
      int best = 0;
      for (int d = 1; d < nest_.depth; ++d) {
        const int64_t stride = std::abs(nest_.loops[d].strides[i]);
        if (stride && stride < std::abs(nest_.loops[best].strides[i])) best = d;
      }
      transposed_ = best > 0;
      if (transposed_) std::rotate(nest_.loops + 1, nest_.loops + best, nest_.loops + best + 1);
    }
  }

  LoopNest nest_;
  int arrays_;
  bool transposed_ = false;
};

}  // namespace rushlight
