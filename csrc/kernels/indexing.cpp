// Reading and adding at the positions that an int64 array gives along one dimension.
//
// All three arrays of a call have the same number of dimensions, and `index` broadcasts to the one that is not indexed.
// Negative positions count from the end. Whoever calls these has first asked `indices_lie_in`.
#include <cstring>

#include "kernels/bind.h"
#include "kernels/loop_nest.h"

namespace rushlight {
namespace {

constexpr int64_t kColumnsPerTask = 128;

bool indices_lie_in(int64_t low, int64_t high, const Array& index) {
  LoopNest nest;
  for (int d = 0; d < index.ndim; ++d) {
    if (index.strides[d]) nest.add({index.shape[d], {index.strides[d]}});
  }
  nest.merge();
  const int64_t size = nest.loops[0].size, stride = nest.loops[0].strides[0];
  int64_t outside = 0;
  for (int64_t row = 0, rows = nest.count(1); row < rows; ++row) {
    const int64_t* places = index.data<int64_t>() + nest.offset(0, row, 1);
    for (int64_t i = 0; i < size; ++i) outside |= (places[i * stride] < low) | (places[i * stride] >= high);
  }
  return !outside;
}

// The dimension that is indexed.
struct Axis {
  int64_t size, stride;

  int64_t offset(int64_t place) const { return (place < 0 ? place + size : place) * stride; }
};

// T only carries the bits.
template <class T>
void gather_as(int64_t dim, Array x, const Array& index, const Array& out) {
  const Axis axis{x.shape[dim], std::exchange(x.strides[dim], 0)};
  const Array* arrays[] = {&out, &index, &x};
  const Tiling tiling(arrays, 3);
  tiling.for_each(kTaskElements / 2, INT64_MAX, 1, [&](const Offsets& at, int64_t rows, int64_t cols) {
    const int64_t to_step = tiling.col_stride(0), index_step = tiling.col_stride(1), from_step = tiling.col_stride(2);
    for (int64_t row = 0; row < rows; ++row) {
      T* to = out.data<T>() + at[0] + row * tiling.row_stride(0);
      const int64_t* places = index.data<int64_t>() + at[1] + row * tiling.row_stride(1);
      const T* from = x.data<T>() + at[2] + row * tiling.row_stride(2);
      if (!index_step && from_step == 1 && to_step == 1) {
        std::memcpy(to, from + axis.offset(*places), cols * sizeof(T));
      } else {
        for (int64_t i = 0; i < cols; ++i) to[i * to_step] = from[axis.offset(places[i * index_step]) + i * from_step];
      }
    }
  });
}

// `x` is float32, float64 or int64.
void gather(int64_t dim, const Array& x, const Array& index, const Array& out) {
  x.dtype == DType::Float32 ? gather_as<float>(dim, x, index, out) : gather_as<int64_t>(dim, x, index, out);
}

// The strides of both loops are those of `from`, `places` and `to`.
template <class T>
void add_strip(Axis axis, Loop along, Loop across, const T* from, const int64_t* places, T* to) {
  const auto add = [&](int64_t i, int64_t col) {
    const int64_t place = places[i * along.strides[1] + col * across.strides[1]];
    to[axis.offset(place) + col * across.strides[2]] += from[i * along.strides[0] + col * across.strides[0]];
  };
  if (!across.strides[1] && across.strides[2] == 1) {
    for (int64_t i = 0; i < along.size; ++i) {
      T* row = to + axis.offset(places[i * along.strides[1]]);
      for (int64_t col = 0; col < across.size; ++col) row[col] += from[i * along.strides[0] + col * across.strides[0]];
    }
  } else if (across.strides[2] < axis.stride) {
    for (int64_t i = 0; i < along.size; ++i) {
      for (int64_t col = 0; col < across.size; ++col) add(i, col);
    }
  } else {
    for (int64_t col = 0; col < across.size; ++col) {
      for (int64_t i = 0; i < along.size; ++i) add(i, col);
    }
  }
}

// Adds `source` to `out`. Tasks share out the other dimensions, so that each sum runs in the order of the indices.
void scatter_add(int64_t dim, const Array& index, const Array& source, const Array& out) {
  const auto loop_over = [&](int64_t d) {
    return Loop{source.shape[d], {source.strides[d], index.shape[d] > 1 ? index.strides[d] : 0, out.strides[d]}};
  };
  LoopNest others;
  for (int d = 0; d < source.ndim; ++d) {
    if (d != dim) others.add(loop_over(d));
  }
  others.merge();
  const Axis axis{out.shape[dim], out.strides[dim]};
  const Loop along = loop_over(dim), across = others.loops[0];
  const int64_t least = across.strides[2] < axis.stride ? kColumnsPerTask : 1;
  const int64_t width = std::min(across.size, round_up(ceil_div(kTaskElements, along.size), least));
  const int64_t per_plane = ceil_div(across.size, width);
  with_float_type(out.dtype, [&]<class T>(T) {
    parallel_ranges(per_plane * others.count(1), kTaskElements / (width * along.size), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t col = item % per_plane * width;
        const auto start = [&](int i) { return others.offset(i, item / per_plane, 1) + col * across.strides[i]; };
        add_strip(axis, along, {std::min(width, across.size - col), across.strides}, source.data<T>() + start(0),
                  index.data<int64_t>() + start(1), out.data<T>() + start(2));
      }
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(indices_lie_in);
RUSHLIGHT_KERNEL(gather);
RUSHLIGHT_KERNEL(scatter_add);

}  // namespace rushlight
