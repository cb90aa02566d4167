// What a kernel receives: arrays, and the scratch memory that it declared.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

namespace rushlight {

inline constexpr int kMaxDims = 8;  // Tensors of more dimensions go to the portable kernels.

enum class DType { Bool, UInt8, Int8, Int16, Int32, Int64, Float16, Float32, Float64, BFloat16 };

// A NumPy array, None, or a Python number. Strides count elements, are never negative, and may be zero.
struct Array {
  enum class Kind { None, Number, Array };

  Kind kind = Kind::None;
  DType dtype = DType::Float64;
  void* address = nullptr;
  int ndim = 0;
  int64_t shape[kMaxDims] = {};
  int64_t strides[kMaxDims] = {};
  double real = 0;      // A number's value.
  int64_t integer = 0;  // The same, exactly, if it was an int or a bool.

  explicit operator bool() const { return kind != Kind::None; }
  bool is_number() const { return kind == Kind::Number; }

  template <class T>
  T* data() const {
    return static_cast<T*>(address);
  }

  int64_t numel() const {
    int64_t count = 1;
    for (int d = 0; d < ndim; ++d) count *= shape[d];
    return count;
  }
};

// A tuple of ints, such as a stride or a padding.
struct Ints {
  int size = 0;
  int64_t values[kMaxDims] = {};

  int64_t operator[](int i) const { return values[i]; }
};

// Memory from Rushlight's allocator, aligned to 64 bytes. Kernels allocate nothing else.
struct Scratch {
  char* address = nullptr;
  int64_t bytes = 0;

  // Cuts room for `count` elements off the front.
  template <class T>
  T* take(int64_t count) {
    const int64_t size = room<T>(count);
    if (size > bytes) throw std::logic_error("a kernel took more scratch than it declared");
    T* start = reinterpret_cast<T*>(address);
    address += size;
    bytes -= size;
    return start;
  }

  // The bytes that take<T>(count) uses.
  template <class T>
  static constexpr int64_t room(int64_t count) {
    return (count * static_cast<int64_t>(sizeof(T)) + 63) / 64 * 64;
  }

  // How many workers can have `each` bytes. A replay keeps the scratch of its first run, whatever the
  // thread count has become since.
  int workers(int64_t each) const {
    if (each > bytes) throw std::logic_error("a kernel took more scratch than it declared");
    return static_cast<int>(std::min<int64_t>(each ? bytes / each : INT32_MAX, INT32_MAX));
  }
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Calls body(float{}) or body(double{}).
template <class Body>
auto with_float_type(DType dtype, Body&& body) {
  if (dtype == DType::Float32) return body(float{});
  if (dtype == DType::Float64) return body(double{});
  throw std::logic_error("this kernel takes float32 or float64");
}

}  // namespace rushlight
