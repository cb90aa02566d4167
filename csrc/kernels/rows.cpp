// Reading and adding whole rows of a matrix by index: an embedding and its gradient.
#include <cstring>
#include <string>

#include "kernels/bind.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

constexpr int64_t kElementsPerTask = 16384;
constexpr int64_t kColumnsPerTask = 128;

// `index` is contiguous.
const int64_t* checked(const Array& index, int64_t rows) {
  const int64_t* places = index.data<int64_t>();
  for (int64_t i = 0, count = index.numel(); i < count; ++i) {
    if (places[i] < 0 || places[i] >= rows) {
      throw std::out_of_range("index " + std::to_string(places[i]) + " is out of bounds for dimension 0 with size " +
                              std::to_string(rows));
    }
  }
  return places;
}

// The rows of `x`, and all of `out`, are contiguous.
void select_rows(const Array& x, const Array& index, const Array& out) {
  const int64_t* places = checked(index, x.shape[0]);
  const int64_t width = x.shape[1];
  with_float_type(x.dtype, [&]<class T>(T) {
    parallel_ranges(index.numel(), kElementsPerTask / width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        std::memcpy(out.data<T>() + i * width, x.data<T>() + places[i] * x.strides[0], width * sizeof(T));
      }
    });
  });
}

// `x` and `out` are contiguous. Tasks take columns, so that each sum runs in the order of the indices.
void add_rows(const Array& x, const Array& index, const Array& source, const Array& out) {
  const int64_t* places = checked(index, x.shape[0]);
  const int64_t width = x.shape[1], step = source.strides[1];
  with_float_type(x.dtype, [&]<class T>(T) {
    if (out.address != x.address) std::memcpy(out.address, x.address, x.numel() * sizeof(T));
    parallel_ranges(width, kColumnsPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i < source.shape[0]; ++i) {
        T* to = out.data<T>() + places[i] * width;
        const T* from = source.data<T>() + i * source.strides[0];
        for (int64_t column = begin; column < end; ++column) to[column] += from[column * step];
      }
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(select_rows);
RUSHLIGHT_KERNEL(add_rows);

}  // namespace rushlight
