// Dropout masks from Philox4x32-10 (Salmon et al., 2011), made in vector registers and never stored.
//
// Element i of a tensor, counted in row-major order, gets word (i % 64) / 16 of counter 16 * (i / 64) + i % 16.
// So a vector of any width gets one word of consecutive counters, and every instruction set gives the same mask.
// backends/portable/philox.py gives it too.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/simd.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace rushlight {

inline constexpr int kPhiloxCounters = 16, kPhiloxBlock = 4 * kPhiloxCounters;

// The 64-bit products of the low half of each lane and `factor`.
RUSHLIGHT_INLINE Vec<uint64_t> multiply_low_halves(Vec<uint64_t> x, uint32_t factor) {
#if defined(__AVX512F__)
  // The unmasked form trips -Wuninitialized in GCC 12.
  return Vec<uint64_t>(_mm512_maskz_mul_epu32(0xFF, __m512i(x), _mm512_set1_epi64(factor)));
#elif defined(__AVX2__)
  return Vec<uint64_t>(_mm256_mul_epu32(__m256i(x), _mm256_set1_epi64x(factor)));
#elif defined(__SSE2__)
  return Vec<uint64_t>(_mm_mul_epu32(__m128i(x), _mm_set1_epi64x(factor)));
#elif defined(__aarch64__)
  return Vec<uint64_t>(vmull_n_u32(vmovn_u64(uint64x2_t(x)), factor));
#else
  return (x & UINT32_MAX) * uint64_t{factor};
#endif
}

// Writes the random words of the elements from block * kPhiloxBlock on.
RUSHLIGHT_INLINE void philox_block(uint64_t key, uint64_t block, uint32_t (&words)[kPhiloxBlock]) {
  using Wide = Vec<uint64_t>;  // One word in the low half of each lane. The high half is ignored.
  Wide evens = {};
  for (int lane = 0; lane < kLanes<uint64_t>; ++lane) evens[lane] = 2 * lane;

  for (int first = 0; first < kPhiloxCounters; first += kLanes<uint32_t>) {
    const Wide even = evens + (block * kPhiloxCounters + first);
    Wide state[2][4] = {{even, even >> 32, {}, {}}, {even + 1, even >> 32, {}, {}}};
    uint64_t key_low = key, key_high = key >> 32;
#pragma GCC unroll 10
    for (int round = 0; round < 10; ++round) {
      for (Wide* c : state) {
        const Wide left = multiply_low_halves(c[0], 0xD2511F53), right = multiply_low_halves(c[2], 0xCD9E8D57);
        c[0] = (right >> 32) ^ (c[1] ^ key_low);
        c[1] = right;
        c[2] = (left >> 32) ^ (c[3] ^ key_high);
        c[3] = left;
      }
      key_low += 0x9E3779B9;
      key_high += 0xBB67AE85;
    }
    for (int word = 0; word < 4; ++word) {
      const Wide both = (state[0][word] & UINT32_MAX) | (state[1][word] << 32);
      store(words + word * kPhiloxCounters + first, Vec<uint32_t>(both));
    }
  }
}

// Zeroes elements with probability p, and scales the others by 1 / (1 - p).
template <class T>
class Dropout {
 public:
  Dropout(uint64_t key, double p)
      : key_(key),
        threshold_(static_cast<uint32_t>(std::min(p * 0x1p32, 0x1p32 - 1))),
        scale_(p < 1 ? static_cast<T>(1 / (1 - p)) : 0) {}

  // Handles the `count` elements whose indices start at `first`. `to` may be `from`. Any range will do, and
  // multiples of kPhiloxBlock waste no work.
  void apply(int64_t first, int64_t count, const T* from, T* to) const {
    for (int64_t done = 0; done < count;) {
      alignas(64) uint32_t words[kPhiloxBlock];
      const uint64_t index = first + done;
      philox_block(key_, index / kPhiloxBlock, words);
      const int64_t skipped = index % kPhiloxBlock, size = std::min(kPhiloxBlock - skipped, count - done);
      scale_or_zero(words + skipped, size, from + done, to + done);
      done += size;
    }
  }

 private:
  // Multiplies where a select would do, because a dropped infinity or NaN gives NaN in PyTorch.
  RUSHLIGHT_INLINE void scale_or_zero(const uint32_t* words, int64_t count, const T* from, T* to) const {
    typedef uint32_t Words __attribute__((vector_size(4 * kLanes<T>), aligned(4), may_alias));
    using Mask = decltype(Vec<T>{} < Vec<T>{});
    const uint32_t threshold = threshold_;
    const T scale = scale_;
    int64_t i = 0;
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      const Mask kept = __builtin_convertvector(*reinterpret_cast<const Words*>(words + i) >= threshold, Mask);
      store(to + i, load(from + i) * Vec<T>(kept & Mask(splat(scale))));
    }
    for (; i < count; ++i) to[i] = from[i] * (words[i] >= threshold ? scale : 0);
  }

  uint64_t key_;
  uint32_t threshold_;
  T scale_;
};

}  // namespace rushlight
