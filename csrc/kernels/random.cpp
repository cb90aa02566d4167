// PyTorch's seeded numbers, for dense arrays. Each kernel advances the Mersenne Twister whose state is `words` and
// `position`, and returns the new position. backends/portable/random.py describes the distributions.
#include <bit>
#include <cmath>
#include <iterator>
#include <numbers>
#include <numeric>
#include <utility>

#include "kernels/bind.h"
#include "kernels/parallel.h"
#include "kernels/simd.h"

namespace rushlight {
namespace {

class Twister {
 public:
  Twister(const Array& words, int64_t position) : words_(words.data<uint32_t>()), position_(position) {}

  int64_t position() const { return position_; }

  // Calls body(i, bits) for each of the next `count` draws.
  template <class Body>
  void draw(int64_t count, Body body) {
    for (int64_t done = 0; done < count;) {
      if (position_ == kWords) twist();
      const int64_t run = std::min(count - done, kWords - position_);
      const uint32_t* from = words_ + position_;
      for (int64_t i = 0; i < run; ++i) body(done + i, temper(from[i]));
      position_ += run;
      done += run;
    }
  }

  // Numbers in [0, 1), with as many random bits as their type has digits.
  void fill_unit(float* to, int64_t count) {
    draw(count, [&](int64_t i, uint32_t bits) { to[i] = static_cast<int32_t>(bits & 0xFFFFFF) * 0x1p-24f; });
  }

  void fill_unit(double* to, int64_t count) {
    draw(2 * count, [&](int64_t i, uint32_t bits) {
      to[i / 2] = i % 2 ? to[i / 2] + bits * 0x1p-53 : (bits & 0x1FFFFF) * 0x1p-21;
    });
  }

 private:
  static constexpr int64_t kWords = 624, kShift = 397;

  static uint32_t temper(uint32_t bits) {
    bits ^= bits >> 11;
    bits ^= bits << 7 & 0x9D2C5680;
    bits ^= bits << 15 & 0xEFC60000;
    return bits ^ bits >> 18;
  }

  void twist() {
    uint32_t* const words = words_;
    const auto step = [words](int64_t i, int64_t next, int64_t far) {
      const uint32_t joined = (words[i] & 0x80000000) | (words[next] & 0x7FFFFFFF);
      words[i] = words[far] ^ joined >> 1 ^ (-(joined & 1) & 0x9908B0DF);
    };
    // Cut where the indices wrap around, so that the loops vectorise.
    for (int64_t i = 0; i < kWords - kShift; ++i) step(i, i + 1, i + kShift);
    for (int64_t i = kWords - kShift; i < kWords - 1; ++i) step(i, i + 1, i + kShift - kWords);
    step(kWords - 1, 0, kShift - 1);
    position_ = 0;
  }

  uint32_t* words_;
  int64_t position_;
};

// a * b + c with one rounding, which PyTorch's numbers depend on.
RUSHLIGHT_INLINE double fused(double a, double b, double c) { return std::fma(a, b, c); }

RUSHLIGHT_INLINE float fused(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
  return std::fma(a, b, c);
#else
  return static_cast<float>(double{a} * b + c);  // The product is exact, and the C library would be slow.
#endif
}

// Horner's rule; the constant term comes last.
template <class... Rest>
RUSHLIGHT_INLINE float horner(float x, float sum, Rest... rest) {
  ((sum = fused(sum, x, rest)), ...);
  return sum;
}

// The next two functions use the approximations of Moshier's Cephes library, because PyTorch does on x86: any others,
// better ones too, would change the last bit of a seeded model's weights. They have no branches, so loops vectorise.
RUSHLIGHT_INLINE float logarithm(float x) {
  // x = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const int32_t bits = std::bit_cast<int32_t>(x), exponent = (bits - std::bit_cast<int32_t>(0.70710678f)) >> 23;
  const float f = std::bit_cast<float>(bits - (exponent << 23)) - 1, square = f * f, n = static_cast<float>(exponent);
  const float series = f * horner(f, 7.0376836292e-2f, -1.1514610310e-1f, 1.1676998740e-1f, -1.2420140846e-1f,
                                  1.4249322787e-1f, -1.6668057665e-1f, 2.0000714765e-1f, -2.4999993993e-1f,
                                  3.3333331174e-1f);
  return fused(n, 0.693359375f, f + fused(square, -0.5f, fused(series, square, n * -2.12194440e-4f)));
}

RUSHLIGHT_INLINE std::pair<float, float> cosine_and_sine(float angle) {
  const int32_t eighths = (static_cast<int32_t>(angle * 1.27323954f) + 1) & ~1;
  const float n = static_cast<float>(eighths);
  const float r = fused(n, -3.77489498e-8f, fused(n, -2.41875648e-4f, fused(n, -0.78515625f, angle))), z = r * r;
  const float even = fused(horner(z, 2.44331571e-5f, -1.38873163e-3f, 4.16666457e-2f) * z, z, -0.5f * z) + 1;
  const float odd = fused(horner(z, -1.9515295891e-4f, 8.3321608736e-3f, -1.6666654611e-1f) * z, r, r);
  const float cosine = eighths & 2 ? odd : even, sine = eighths & 2 ? even : odd;
  return {(eighths + 2) & 4 ? -cosine : cosine, eighths & 4 ? -sine : sine};
}

double logarithm(double x) { return std::log(x); }
std::pair<double, double> cosine_and_sine(double angle) { return {std::cos(angle), std::sin(angle)}; }

constexpr int64_t kNormalBlock = 16;
constexpr int64_t kCachedElements = 1 << 17;  // Drawn at a time, so that the pass that shapes them finds them cached.

// Turns blocks of uniform numbers into normal ones.
template <class T>
void box_muller(T* values, int64_t count, T mean, T deviation) {
  constexpr int64_t kHalf = kNormalBlock / 2;
  for (T* block = values; block < values + count; block += kNormalBlock) {
#pragma GCC unroll 1
    for (int64_t i = 0; i < kHalf; ++i) {
      const T radius = std::sqrt(-2 * logarithm(1 - block[i]));
      const auto [cosine, sine] = cosine_and_sine(2 * std::numbers::pi_v<T> * block[i + kHalf]);
      block[i] = fused(radius * cosine, deviation, mean);
      block[i + kHalf] = fused(radius * sine, deviation, mean);
    }
  }
}

int64_t uniform(const Array& words, int64_t position, double low, double high, const Array& out) {
  Twister twister(words, position);
  with_float_type(out.dtype, [&]<class T>(T) {
    const T from = static_cast<T>(low), to = static_cast<T>(high);
    for (int64_t done = 0; done < out.numel(); done += kCachedElements) {
      const int64_t count = std::min(kCachedElements, out.numel() - done);
      T* values = out.data<T>() + done;
      twister.fill_unit(values, count);
      for (int64_t i = 0; i < count; ++i) {
        const T value = fused(values[i], to - from, from);
        values[i] = value == to ? from : value;
      }
    }
  });
  return twister.position();
}

// For at least kNormalBlock elements.
int64_t normal(const Array& words, int64_t position, double mean, double deviation, const Array& out) {
  Twister twister(words, position);
  with_float_type(out.dtype, [&]<class T>(T) {
    const auto shape = [&](T* values, int64_t count) { box_muller<T>(values, count, mean, deviation); };
    const int64_t extra = out.numel() % kNormalBlock, whole = out.numel() - extra;
    for (int64_t done = 0; done < whole; done += kCachedElements) {
      const int64_t count = std::min(kCachedElements, whole - done);
      T* values = out.data<T>() + done;
      twister.fill_unit(values, count);
      parallel_ranges(count, 1 << 13, [&](int64_t begin, int64_t end) { shape(values + begin, end - begin); });
    }
    if (!extra) return;
    T* last = out.data<T>() + out.numel() - kNormalBlock;
    twister.fill_unit(last, extra);  // Drawn and never used.
    twister.fill_unit(last, kNormalBlock);
    shape(last, kNormalBlock);
  });
  return twister.position();
}

// Each element takes a number of double precision, whatever its own dtype.
int64_t bernoulli(const Array& words, int64_t position, double chance, const Array& out) {
  Twister twister(words, position);
  with_float_type(out.dtype, [&]<class T>(T) {
    double units[256];
    for (int64_t done = 0, all = out.numel(); done < all; done += std::ssize(units)) {
      const int64_t count = std::min<int64_t>(std::ssize(units), all - done);
      twister.fill_unit(units, count);
      for (int64_t i = 0; i < count; ++i) out.data<T>()[done + i] = units[i] < chance;
    }
  });
  return twister.position();
}

// For int64, and few enough elements that each swap takes one draw.
int64_t randperm(const Array& words, int64_t position, const Array& out) {
  Twister twister(words, position);
  const int64_t count = out.numel();
  int64_t* items = out.data<int64_t>();
  std::iota(items, items + count, 0);
  twister.draw(count - 1, [&](int64_t i, uint32_t bits) { std::swap(items[i], items[i + bits % (count - i)]); });
  return twister.position();
}

}  // namespace

RUSHLIGHT_KERNEL(uniform);
RUSHLIGHT_KERNEL(normal);
RUSHLIGHT_KERNEL(bernoulli);
RUSHLIGHT_KERNEL(randperm);

}  // namespace rushlight
