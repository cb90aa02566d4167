// Masks of one bit for each element, as ops/relu_masks.py describes them. All arrays are dense.
#include <bit>
#include <type_traits>

#include "kernels/bind.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

constexpr int kBits = 32;
constexpr int64_t kTaskWords = 4096;  // They stay in L1 while the 32 runs of elements stream past.

// Calls body(word, index, bit) for each of `count` elements. Inner loops have one bit, so they vectorise.
template <class Body>
void each_bit(const Array& mask, int64_t count, const Body& body) {
  parallel_ranges(mask.numel(), kTaskWords, [&](int64_t begin, int64_t end) {
    uint32_t* const word = mask.data<uint32_t>();
    const int64_t words = mask.numel();
    const Body visit = body;
    for (int bit = 0; bit < kBits; ++bit) {
      const int64_t first = bit * words, last = std::min(end, count - first);
      for (int64_t i = begin; i < last; ++i) visit(word[i], first + i, uint32_t{1} << bit);
    }
  });
}

void pack_mask(const Array& x, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    each_bit(out, x.numel(), [from = x.data<T>()](uint32_t& word, int64_t i, uint32_t bit) {
      word = (word & (bit - 1)) | (from[i] <= 0 ? 0 : bit);  // The bits from this one on are not yet written.
    });
  });
}

// `out` has the layout of `x`, and may be `x`.
void apply_mask(const Array& x, const Array& mask, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    each_bit(mask, x.numel(), [from = x.data<T>(), to = out.data<T>()](uint32_t word, int64_t i, uint32_t bit) {
      using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
      to[i] = std::bit_cast<T>(std::bit_cast<Bits>(from[i]) & -Bits{(word & bit) != 0});
    });
  });
}

}  // namespace

RUSHLIGHT_KERNEL(pack_mask);
RUSHLIGHT_KERNEL(apply_mask);

}  // namespace rushlight
