// Masks of one bit for each element, as ops/relu_masks.py describes them. All arrays are contiguous vectors.
#include "kernels/bind.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

constexpr int kBits = 32;
constexpr int64_t kTaskWords = 2048;  // They stay in L1 while the 32 runs of elements stream past.

// Calls body(word, element, bit) for each element. Inner loops have one bit, so they vectorise.
template <class T, class Body>
void each_bit(const Array& mask, const Array& elements, Body body) {
  const int64_t words = mask.numel(), count = elements.numel();
  parallel_ranges(words, kTaskWords, [&](int64_t begin, int64_t end) {
    uint32_t* const word = mask.data<uint32_t>();
    for (int bit = 0; bit < kBits && bit * words < count; ++bit) {
      T* const run = elements.data<T>() + bit * words;
      const int64_t last = std::min(end, count - bit * words);
      for (int64_t i = begin; i < last; ++i) body(word[i], run[i], bit);
    }
  });
}

void pack_mask(const Array& x, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    each_bit<T>(out, x, [](uint32_t& word, T element, int bit) {
      word = (bit ? word : 0) | (element <= 0 ? 0 : uint32_t{1} << bit);
    });
  });
}

void unpack_mask(const Array& mask, const Array& out) {
  with_float_type(out.dtype, [&]<class T>(T) {
    each_bit<T>(mask, out, [](uint32_t word, T& element, int bit) { element = static_cast<int32_t>(word >> bit & 1); });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(pack_mask);
RUSHLIGHT_KERNEL(unpack_mask);

}  // namespace rushlight
