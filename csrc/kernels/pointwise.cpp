// Runs the formulas of formulas.h over arrays of any strides.
//
// A formula is compiled into one loop, over rows of whole vectors. Whatever does not have that form (short rows,
// other strides, bools, bfloat16) is staged through a small buffer, so an element's bits never depend on where it lies.
#include <utility>

#include "kernels/bind.h"
#include "kernels/copy_tile.h"
#include "kernels/loop_nest.h"
#include "kernels/vector_formulas.h"

namespace rushlight {
namespace {

constexpr int64_t kStageBytes = 4096;

// Rows of vectors. A `step` of zero repeats one vector along the row.
template <class T>
struct Stream {
  T* data;
  int64_t row_stride, step;
};

// streams[0] receives the result.
template <class T>
using VectorLoop = void (*)(const Stream<T>* streams, int64_t rows, int64_t vectors);

template <class T, auto kFormula, size_t... kOperand>
void vector_loop(const Stream<T>* streams, int64_t rows, int64_t vectors) {
  const Stream<T> out = streams[0], in[] = {streams[kOperand + 1]...};
  for (int64_t row = 0; row < rows; ++row) {
    T* to = out.data + row * out.row_stride;
    const T* from[] = {in[kOperand].data + row * in[kOperand].row_stride...};
#pragma GCC unroll 2
    for (int64_t i = 0; i < vectors; ++i) {
      store<T>(to + i * kLanes<T>, kFormula(load(from[kOperand])...));
      ((from[kOperand] += in[kOperand].step), ...);
    }
  }
}

template <class T>
class Mapper {
 public:
  Mapper(VectorLoop<T> loop, const Array* const* arrays, int count)
      : loop_(loop), arrays_(arrays), count_(count), tiling_(arrays, count) {}

  void run() const {
    bool gathers = false;
    for (int i = 0; i < count_; ++i) gathers |= !is_in_place(i) && tiling_.col_stride(i);
    tiling_.for_each(gathers ? kStage : kTaskElements / 2, kStage / kLanes<T>, kLanes<T>,
                     [&](const Offsets& at, int64_t rows, int64_t cols) { map_tile(at, rows, cols); });
  }

 private:
  static constexpr int64_t kStage = kStageBytes / sizeof(T);

  // Calls body with the type of the elements of an array.
  template <class Body>
  RUSHLIGHT_INLINE auto with_element(int i, const Body& body) const {
    if constexpr (std::is_same_v<T, float>) {
      if (arrays_[i]->dtype == DType::BFloat16) return body(BFloat16{});
    }
    return arrays_[i]->dtype == DType::Bool ? body(Flag{}) : body(T{});
  }

  bool is_in_place(int i) const {
    return tiling_.col_stride(i) == 1 && with_element(i, []<class E>(E) { return std::is_same_v<E, T>; });
  }

  template <class Element>
  Matrix<Element> tile_of(int i, int64_t offset, int64_t rows, int64_t cols) const {
    return {arrays_[i]->data<Element>() + offset, rows, cols, tiling_.row_stride(i), tiling_.col_stride(i)};
  }

  void map_tile(const Offsets& at, int64_t rows, int64_t cols) const {
    alignas(64) T stages[kMaxArrays][kStage];
    Stream<T> streams[kMaxArrays];
    const int64_t width = round_up(cols, kLanes<T>);
    for (int i = 0; i < count_; ++i) {
      if (is_in_place(i) && cols >= kLanes<T>) {
        streams[i] = {arrays_[i]->data<T>() + at[i], tiling_.row_stride(i), kLanes<T>};
      } else {
        streams[i] = i ? stage(i, at[i], rows, cols, stages[i]) : Stream<T>{stages[0], width, kLanes<T>};
      }
    }
    if (cols > kLanes<T> && cols < width) {
      map_ragged(streams, rows, cols);
    } else {
      loop_(streams, rows, width / kLanes<T>);
    }
    if (streams[0].data != stages[0]) return;
    const Matrix<const T> result{stages[0], rows, cols, width, 1};
    with_element(0, [&]<class E>(E) { copy_tile(result, tile_of<E>(0, at[0], rows, cols)); });
  }

  // The last vector of each row overlaps the one before it. The result may be an operand, so that vector is computed
  // first and stored last.
  void map_ragged(const Stream<T>* streams, int64_t rows, int64_t cols) const {
    alignas(64) T results[kStage];
    const int64_t last = cols - kLanes<T>;
    Stream<T> ends[kMaxArrays];
    ends[0] = {results, kLanes<T>, kLanes<T>};
    for (int i = 1; i < count_; ++i) {
      ends[i] = {streams[i].data + (streams[i].step ? last : 0), streams[i].row_stride, 0};
    }
    loop_(ends, rows, 1);
    loop_(streams, rows, cols / kLanes<T>);
    for (int64_t row = 0; row < rows; ++row) {
      store(streams[0].data + row * streams[0].row_stride + last, load(results + row * kLanes<T>));
    }
  }

  // Copies a tile of an operand into `room`, but only once what repeats.
  Stream<T> stage(int i, int64_t offset, int64_t rows, int64_t cols, T* room) const {
    if (arrays_[i]->is_number()) {
      store(room, splat(static_cast<T>(arrays_[i]->real)));
      return {room, 0, 0};
    }
    if (!tiling_.row_stride(i)) rows = 1;
    if (!tiling_.col_stride(i)) {
      const auto element = [&](int64_t at) {
        return with_element(i, [&]<class E>(E) { return convert_element<T>(arrays_[i]->data<E>()[at]); });
      };
      for (int64_t row = 0; row < rows; ++row) {
        store(room + row * kLanes<T>, splat(element(offset + row * tiling_.row_stride(i))));
      }
      return {room, rows > 1 ? kLanes<T> : 0, 0};
    }
    const int64_t width = round_up(cols, kLanes<T>);
    if (cols < kLanes<T>) std::fill_n(room, rows * width, T(1));  // Stale lanes could be subnormal, and so slow.
    const Matrix<T> staged{room, rows, cols, width, 1};
    with_element(i, [&]<class E>(E) { copy_tile(tile_of<const E>(i, offset, rows, cols), staged); });
    return {room, rows > 1 ? width : 0, kLanes<T>};
  }

  VectorLoop<T> loop_;
  const Array* const* arrays_;
  int count_;
  Tiling tiling_;
};

// The arrays, of which the first is the result, are of one floating-point dtype or bool.
void map(VectorLoop<float> on_floats, VectorLoop<double> on_doubles, const Array* const* arrays, int count) {
  const auto is_single = [](const Array* each) {
    return each->dtype == DType::Float32 || each->dtype == DType::BFloat16;
  };
  if (std::any_of(arrays, arrays + count, is_single)) return Mapper<float>(on_floats, arrays, count).run();
  Mapper<double>(on_doubles, arrays, count).run();
}

template <size_t>
using Operand = const Array&;

template <auto kOnFloats, auto kOnDoubles, size_t... kOperand>
void pointwise(Operand<kOperand>... operands, const Array& out) {
  const Array* arrays[] = {&out, &operands...};
  map(vector_loop<float, kOnFloats, kOperand...>, vector_loop<double, kOnDoubles, kOperand...>, arrays,
      std::size(arrays));
}

template <class V, class... Operands>
constexpr size_t arity(V (*)(Operands...)) {
  return sizeof...(Operands);
}

template <auto kOnFloats, auto kOnDoubles>
bool register_formula(const char* name) {
  static_assert(arity(kOnFloats) < kMaxArrays);
  return [name]<size_t... kOperand>(std::index_sequence<kOperand...>) {
    constexpr void (*kKernel)(Operand<kOperand>..., const Array&) = pointwise<kOnFloats, kOnDoubles, kOperand...>;
    return register_kernel<kKernel>(name);
  }(std::make_index_sequence<arity(kOnFloats)>{});
}

#define RUSHLIGHT_POINTWISE(name) \
  [[maybe_unused]] const bool name##_is_registered = \
      register_formula<formulas::name<Vec<float>>, formulas::name<Vec<double>>>(#name)

RUSHLIGHT_POINTWISE(add);
RUSHLIGHT_POINTWISE(sub);
RUSHLIGHT_POINTWISE(mul);
RUSHLIGHT_POINTWISE(div);
RUSHLIGHT_POINTWISE(neg);
RUSHLIGHT_POINTWISE(add_scaled);
RUSHLIGHT_POINTWISE(scaled_product);
RUSHLIGHT_POINTWISE(addcmul);
RUSHLIGHT_POINTWISE(addcdiv);
RUSHLIGHT_POINTWISE(lerp);
RUSHLIGHT_POINTWISE(pow_number);
RUSHLIGHT_POINTWISE(abs);
RUSHLIGHT_POINTWISE(sign);
RUSHLIGHT_POINTWISE(reciprocal);
RUSHLIGHT_POINTWISE(sqrt);
RUSHLIGHT_POINTWISE(rsqrt);
RUSHLIGHT_POINTWISE(exp);
RUSHLIGHT_POINTWISE(log);
RUSHLIGHT_POINTWISE(expm1);
RUSHLIGHT_POINTWISE(log1p);
RUSHLIGHT_POINTWISE(sin);
RUSHLIGHT_POINTWISE(cos);
RUSHLIGHT_POINTWISE(erf);
RUSHLIGHT_POINTWISE(eq);
RUSHLIGHT_POINTWISE(ne);
RUSHLIGHT_POINTWISE(lt);
RUSHLIGHT_POINTWISE(le);
RUSHLIGHT_POINTWISE(gt);
RUSHLIGHT_POINTWISE(ge);
RUSHLIGHT_POINTWISE(where);
RUSHLIGHT_POINTWISE(masked_fill);
RUSHLIGHT_POINTWISE(maximum);
RUSHLIGHT_POINTWISE(minimum);
RUSHLIGHT_POINTWISE(clamp);
RUSHLIGHT_POINTWISE(tanh);
RUSHLIGHT_POINTWISE(tanh_backward);
RUSHLIGHT_POINTWISE(sigmoid);
RUSHLIGHT_POINTWISE(sigmoid_backward);
RUSHLIGHT_POINTWISE(relu);
RUSHLIGHT_POINTWISE(relu_backward);
RUSHLIGHT_POINTWISE(leaky_relu);
RUSHLIGHT_POINTWISE(leaky_relu_backward);
RUSHLIGHT_POINTWISE(silu);
RUSHLIGHT_POINTWISE(silu_backward);
RUSHLIGHT_POINTWISE(gelu);
RUSHLIGHT_POINTWISE(gelu_backward);
RUSHLIGHT_POINTWISE(gelu_tanh);
RUSHLIGHT_POINTWISE(gelu_tanh_backward);
RUSHLIGHT_POINTWISE(hardtanh_backward);
RUSHLIGHT_POINTWISE(hardsigmoid);
RUSHLIGHT_POINTWISE(hardsigmoid_backward);
RUSHLIGHT_POINTWISE(hardswish);
RUSHLIGHT_POINTWISE(hardswish_backward);
RUSHLIGHT_POINTWISE(elu);
RUSHLIGHT_POINTWISE(elu_backward);
RUSHLIGHT_POINTWISE(softplus);
RUSHLIGHT_POINTWISE(softplus_backward);
RUSHLIGHT_POINTWISE(mish);
RUSHLIGHT_POINTWISE(mish_backward);
RUSHLIGHT_POINTWISE(smooth_l1);
RUSHLIGHT_POINTWISE(binary_cross_entropy);

}  // namespace
}  // namespace rushlight
