// What each pointwise kernel computes: on vectors for the CPU, and on scalars for CUDA. A truth value is 1 or 0.
//
// NVRTC has no standard headers, so this includes nothing. First define RUSHLIGHT_INLINE, and the namespace
// rushlight::formulas::math with all that is used from it below, as csrc/kernels/vector_formulas.h and
// cuda/kernels/scalar_formulas.cuh do.
#pragma once

namespace rushlight::formulas {

#define RUSHLIGHT_FORMULA template <class V, class T = math::LaneOf<V>> RUSHLIGHT_INLINE V

template <class V>
RUSHLIGHT_INLINE V truth(math::MaskOf<V> holds) {
  return holds ? V{} + 1 : V{};
}

RUSHLIGHT_FORMULA add(V a, V b) { return a + b; }
RUSHLIGHT_FORMULA sub(V a, V b) { return a - b; }
RUSHLIGHT_FORMULA mul(V a, V b) { return a * b; }
RUSHLIGHT_FORMULA div(V a, V b) { return a / b; }
RUSHLIGHT_FORMULA neg(V x) { return -x; }
RUSHLIGHT_FORMULA add_scaled(V a, V b, V alpha) { return a + b * alpha; }
RUSHLIGHT_FORMULA scaled_product(V a, V b, V c, V scale) { return a * (b * c * scale); }
RUSHLIGHT_FORMULA addcmul(V x, V a, V b, V value) { return x + value * a * b; }
RUSHLIGHT_FORMULA addcdiv(V x, V a, V b, V value) { return x + value * a / b; }

RUSHLIGHT_FORMULA lerp(V start, V end, V weight) {
  const auto near_start = math::abs(weight) < T(0.5);
  return (near_start ? start : end) + (near_start ? weight : weight - 1) * (end - start);
}

// All lanes of `exponent` are equal.
RUSHLIGHT_FORMULA pow_number(V x, V exponent) {
  const T power = math::first_lane(exponent);
  if (power == 2) return x * x;
  if (power == 3) return x * x * x;
  if (power == 1) return x;
  if (power == -1) return 1 / x;
  if (power == -2) return 1 / (x * x);
  if (power == T(0.5)) return math::sqrt(x);
  if (power == T(-0.5)) return 1 / math::sqrt(x);
  return math::pow(x, power);
}

RUSHLIGHT_FORMULA abs(V x) { return math::abs(x); }
RUSHLIGHT_FORMULA sign(V x) { return truth<V>(x > 0) - truth<V>(x < 0); }
RUSHLIGHT_FORMULA reciprocal(V x) { return 1 / x; }
RUSHLIGHT_FORMULA sqrt(V x) { return math::sqrt(x); }
RUSHLIGHT_FORMULA rsqrt(V x) { return 1 / sqrt(x); }
RUSHLIGHT_FORMULA exp(V x) { return math::exp(x); }
RUSHLIGHT_FORMULA log(V x) { return math::log(x); }
RUSHLIGHT_FORMULA expm1(V x) { return math::expm1(x); }
RUSHLIGHT_FORMULA log1p(V x) { return math::log1p(x); }
RUSHLIGHT_FORMULA sin(V x) { return math::sin(x); }
RUSHLIGHT_FORMULA cos(V x) { return math::cos(x); }
RUSHLIGHT_FORMULA erf(V x) { return math::erf(x); }

RUSHLIGHT_FORMULA eq(V a, V b) { return truth<V>(a == b); }
RUSHLIGHT_FORMULA ne(V a, V b) { return truth<V>(a != b); }
RUSHLIGHT_FORMULA lt(V a, V b) { return truth<V>(a < b); }
RUSHLIGHT_FORMULA le(V a, V b) { return truth<V>(a <= b); }
RUSHLIGHT_FORMULA gt(V a, V b) { return truth<V>(a > b); }
RUSHLIGHT_FORMULA ge(V a, V b) { return truth<V>(a >= b); }

RUSHLIGHT_FORMULA where(V condition, V a, V b) { return condition != 0 ? a : b; }
RUSHLIGHT_FORMULA masked_fill(V x, V mask, V value) { return where(mask, value, x); }
RUSHLIGHT_FORMULA maximum(V a, V b) { return math::maximum(a, b); }
RUSHLIGHT_FORMULA minimum(V a, V b) { return math::minimum(a, b); }
RUSHLIGHT_FORMULA clamp(V x, V low, V high) { return minimum(maximum(x, low), high); }

RUSHLIGHT_FORMULA tanh(V x) { return math::tanh(x); }
RUSHLIGHT_FORMULA tanh_backward(V upstream, V y) { return upstream * (1 - y * y); }
RUSHLIGHT_FORMULA sigmoid(V x) { return math::sigmoid(x); }
RUSHLIGHT_FORMULA sigmoid_backward(V upstream, V y) { return upstream * (1 - y) * y; }
RUSHLIGHT_FORMULA relu(V x) { return x < 0 ? V{} : x; }
RUSHLIGHT_FORMULA relu_backward(V upstream, V y) { return y <= 0 ? V{} : upstream; }
RUSHLIGHT_FORMULA leaky_relu_backward(V upstream, V x, V slope) { return x > 0 ? upstream : upstream * slope; }
RUSHLIGHT_FORMULA leaky_relu(V x, V slope) { return leaky_relu_backward(x, x, slope); }
RUSHLIGHT_FORMULA silu(V x) { return x * sigmoid(x); }

RUSHLIGHT_FORMULA silu_backward(V upstream, V x) {
  const V gate = sigmoid(x);
  return upstream * gate * (1 + x * (1 - gate));
}

RUSHLIGHT_FORMULA gelu(V x) { return x * math::Normal<V>(x).mass; }

RUSHLIGHT_FORMULA gelu_backward(V upstream, V x) {
  const math::Normal<V> normal(x);
  return upstream * (normal.mass + x * normal.density);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
inline constexpr double kGeluScale = 1.5957691216057308, kGeluBend = 0.044715;
RUSHLIGHT_FORMULA gelu_gate(V x) { return sigmoid(T(kGeluScale) * x * (1 + T(kGeluBend) * x * x)); }
RUSHLIGHT_FORMULA gelu_tanh(V x) { return x * gelu_gate(x); }

RUSHLIGHT_FORMULA gelu_tanh_backward(V upstream, V x) {
  const V gate = gelu_gate(x);
  return upstream * (gate + gate * (1 - gate) * x * T(kGeluScale) * (1 + T(3 * kGeluBend) * x * x));
}

RUSHLIGHT_FORMULA hardtanh_backward(V upstream, V x, V low, V high) {
  return x <= low ? V{} : (x >= high ? V{} : upstream);
}

RUSHLIGHT_FORMULA hard_gate(V x) { return clamp(x + 3, V{}, V{} + 6); }
RUSHLIGHT_FORMULA hardsigmoid(V x) { return hard_gate(x) / 6; }
RUSHLIGHT_FORMULA hardswish(V x) { return x * hard_gate(x) / 6; }

// PyTorch rounds the sixth to float32 in every dtype.
RUSHLIGHT_FORMULA hardsigmoid_backward(V upstream, V x) { return abs(x) < 3 ? upstream * T(1.0f / 6) : V{}; }

RUSHLIGHT_FORMULA hardswish_backward(V upstream, V x) {
  return x <= -3 ? V{} : (x < 3 ? upstream * (x / 3 + T(0.5)) : upstream);
}

RUSHLIGHT_FORMULA elu(V x, V scale, V depth, V rate) { return x > 0 ? x * scale : expm1(x * rate) * depth; }

RUSHLIGHT_FORMULA elu_backward(V upstream, V x, V slope, V rate) {
  return x > 0 ? upstream : upstream * slope * exp(x * rate);
}

RUSHLIGHT_FORMULA softplus(V x, V beta, V threshold) { return x * beta > threshold ? x : log1p(exp(x * beta)) / beta; }

RUSHLIGHT_FORMULA softplus_backward(V upstream, V x, V beta, V threshold) {
  return x * beta > threshold ? upstream : upstream * sigmoid(x * beta);
}

// tanh(softplus(x)) and sigmoid(x), from one exponential. From 40 on both round to 1, and its square is still finite.
template <class V>
struct MishGates {
  V gate, slope;

  RUSHLIGHT_INLINE explicit MishGates(V x) {
    const V power = exp(x > 40 ? V{} + 40 : x), grown = power * (power + 2);
    gate = grown / (grown + 2);
    slope = power / (power + 1);
  }
};

RUSHLIGHT_FORMULA mish(V x) { return x * MishGates<V>(x).gate; }

RUSHLIGHT_FORMULA mish_backward(V upstream, V x) {
  const MishGates<V> at(x);
  return upstream * (at.gate + x * at.slope * (1 - at.gate * at.gate));
}

RUSHLIGHT_FORMULA smooth_l1(V x, V beta) { return abs(x) < beta ? T(0.5) * x * x / beta : abs(x) - T(0.5) * beta; }

// As in PyTorch, a logarithm is at least -100, which keeps the loss finite at probabilities of 0 and 1.
RUSHLIGHT_FORMULA binary_cross_entropy(V x, V target) {
  return maximum(log1p(-x), V{} - 100) * (target - 1) - maximum(log(x), V{} - 100) * target;
}

#undef RUSHLIGHT_FORMULA

}  // namespace rushlight::formulas
