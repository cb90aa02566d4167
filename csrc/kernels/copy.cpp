// Copies, casts and fills.
#include <cstring>

#include "kernels/bind.h"
#include "kernels/copy_tile.h"
#include "kernels/loop_nest.h"

namespace rushlight {
namespace {

template <class To, class From>
void copy_as(const Array& x, const Array& out) {
  const Array* arrays[] = {&out, &x};
  const Tiling tiling(arrays, 2);
  tiling.for_each(kTaskElements / 2, INT64_MAX, 1, [&](const Offsets& at, int64_t rows, int64_t cols) {
    copy_tile<To, From>({x.data<From>() + at[1], rows, cols, tiling.row_stride(1), tiling.col_stride(1)},
                        {out.data<To>() + at[0], rows, cols, tiling.row_stride(0), tiling.col_stride(0)});
  });
}

// Calls body with a type that can carry the bits of `dtype`.
template <class Body>
void with_carrier(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int8: return body(uint8_t{});
    case DType::Int16:
    case DType::Float16:
    case DType::BFloat16: return body(uint16_t{});
    case DType::Int32:
    case DType::Float32: return body(float{});
    case DType::Int64:
    case DType::Float64: return body(double{});
  }
}

// `x` has the dtype of `out`, or else the two are among the casts that tuned/copy.py lists.
void copy(const Array& x, const Array& out) {
  if (x.dtype == out.dtype) {
    const bool is_itself = x.address == out.address && x.ndim == out.ndim &&
                           std::equal(x.shape, x.shape + x.ndim, out.shape) &&
                           std::equal(x.strides, x.strides + x.ndim, out.strides);
    if (is_itself) return;
    return with_carrier(x.dtype, [&]<class T>(T) { copy_as<T, T>(x, out); });
  }
  if (x.dtype == DType::BFloat16) return copy_as<float, BFloat16>(x, out);
  if (out.dtype == DType::BFloat16) return copy_as<BFloat16, float>(x, out);
  with_float_type(out.dtype, [&]<class To>(To) {
    switch (x.dtype) {
      case DType::Bool: return copy_as<To, Flag>(x, out);
      case DType::UInt8: return copy_as<To, uint8_t>(x, out);
      case DType::Int64: return copy_as<To, int64_t>(x, out);
      default: return with_float_type(x.dtype, [&]<class From>(From) { copy_as<To, From>(x, out); });
    }
  });
}

// Copies `part` into `out` from index `start` of `dim`.
void copy_part(int64_t dim, int64_t start, const Array& part, Array out) {
  with_carrier(out.dtype, [&]<class T>(T) { out.address = out.data<T>() + start * out.strides[dim]; });
  out.shape[dim] = part.shape[dim];
  copy(part, out);
}

// `out` is bfloat16, float32, float64 or int64, and `value` is an int for the last.
void fill(const Array& value, const Array& out) {
  float single = static_cast<float>(value.real);
  double wide = value.real;
  if (out.dtype == DType::Int64) std::memcpy(&wide, &value.integer, sizeof wide);
  Array element{Array::Kind::Array, out.dtype, &wide};
  if (out.dtype == DType::Float32 || out.dtype == DType::BFloat16) {
    element.dtype = DType::Float32, element.address = &single;
  }
  copy(element, out);
}

}  // namespace

RUSHLIGHT_KERNEL(copy);
RUSHLIGHT_KERNEL(copy_part);
RUSHLIGHT_KERNEL(fill);

}  // namespace rushlight
