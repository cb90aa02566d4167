// Loops along the lines that softmax, the norms and cross-entropy reduce.
//
// A Row is one line of adjacent elements. Columns are adjacent lines, one in each lane. With both, a statistic of a
// line is a vector that can be combined with the line's elements, so a kernel is written once for the two.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/array.h"
#include "kernels/bfloat16.h"
#include "kernels/simd.h"
#include "kernels/vector_math.h"

// For the body of a task: keeps the loops below and their lambdas in one function, and so in registers.
#define RUSHLIGHT_FLATTEN __attribute__((flatten))

namespace rushlight {

inline constexpr int64_t kLineTaskElements = 1 << 14;

// A vector's worth of memory, or less at an edge.
template <class T>
struct Lanes {
  int64_t offset, count;

  Vec<T> load(const T* from, T rest = 0) const {
    return count == kLanes<T> ? rushlight::load(from + offset) : load_first(from + offset, count, rest);
  }

  void store(T* to, Vec<T> value) const {
    count == kLanes<T> ? rushlight::store(to + offset, value) : store_first(to + offset, value, count);
  }

  Vec<float> load(const BFloat16* from) const {
    return count == kLanes<T> ? load_wide(from + offset) : load_wide(from + offset, count);
  }

  void store(BFloat16* to, Vec<float> value) const {
    count == kLanes<T> ? store_rounded(to + offset, value) : store_rounded(to + offset, value, count);
  }
};

// `length` adjacent elements, or `pieces` such runs that start `pitch` apart.
template <class T>
struct Row {
  static constexpr int64_t width = 1;  // How many lines this is.
  int64_t length, pieces = 1, pitch = 0;

  struct Place : Lanes<T> {
    // From an array with one value for each index along the line.
    Vec<T> load_along(const auto* from) const { return this->load(from); }
  };

  // For arrays with one value for each line.
  Vec<T> read(const T* from) const { return splat(*from); }
  void write(T* to, Vec<T> statistic) const { *to = statistic[0]; }

  template <class Body>
  void each(Body body) const {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t end = piece * pitch + length;
      int64_t i = piece * pitch;
      for (; i + kLanes<T> <= end; i += kLanes<T>) body(whole(i));
      if (i < end) body(Place{{i, end - i}});
    }
  }

  // Blocks are summed in T and their sums in double, so the error does not grow with the length.
  template <class Term>
  Vec<T> sum(Term term) const {
    constexpr int64_t kBlock = 256 * kLanes<T>;
    double total = 0;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      for (int64_t done = 0; done < length; done += kBlock) {
        total += sum_lanes<T>(fold(piece * pitch + done, std::min(kBlock, length - done), 0, term,
                                   [](Vec<T> a, Vec<T> b) { return a + b; }));
      }
    }
    return splat(static_cast<T>(total));
  }

  // Of a row in one piece. It may miss a NaN.
  Vec<T> largest(const auto* from) const {
    const auto element = [&](Place at) { return at.load(from); };
    const auto larger = [](Vec<T> a, Vec<T> b) { return max(a, b); };
    return splat(fold_lanes<T>(fold(0, length, -kInfinity<T>, element, larger), larger));
  }

 private:
  static Place whole(int64_t offset) { return {{offset, kLanes<T>}}; }

  template <class Term, class Combine>
  static Vec<T> fold(int64_t i, int64_t count, T identity, Term term, Combine combine) {
    const int64_t end = i + count;
    Vec<T> a = splat(identity), b = a, c = a, d = a;  // Four chains, to hide their latency.
    for (; i + 4 * kLanes<T> <= end; i += 4 * kLanes<T>) {
      a = combine(a, term(whole(i)));
      b = combine(b, term(whole(i + kLanes<T>)));
      c = combine(c, term(whole(i + 2 * kLanes<T>)));
      d = combine(d, term(whole(i + 3 * kLanes<T>)));
    }
    for (; i + kLanes<T> <= end; i += kLanes<T>) a = combine(a, term(whole(i)));
    if (i < end) {
      const Vec<T> value = term(Place{{i, end - i}});
      b = combine(b, first_lanes<T>(end - i) ? value : splat(identity));
    }
    return combine(combine(a, b), combine(c, d));
  }
};

// `width` adjacent lines, at most a vector of them, whose `length` elements lie `pitch` apart.
template <class T>
struct Columns {
  int64_t width, length, pitch;
  // How many elements further on the loop will soon be. The processor does not foresee it, so loads and stores say so.
  int64_t ahead = 2 * 64 / sizeof(T);

  struct Place : Lanes<T> {
    int64_t index, ahead;

    Vec<T> load(const auto* from) const { return Lanes<T>::load(prefetched(from)); }
    void store(auto* to, Vec<T> value) const { Lanes<T>::store(prefetched(to), value); }
    Vec<T> load_along(const auto* from) const { return splat<T>(from[index]); }

    template <class Pointer>
    Pointer prefetched(Pointer start) const {
      // In integers, because the address may lie beyond the array. Prefetching it is harmless.
      const uintptr_t address = reinterpret_cast<uintptr_t>(start) + (this->offset + ahead) * sizeof(*start);
      __builtin_prefetch(reinterpret_cast<const void*>(address));
      return start;
    }
  };

  Place place(int64_t index) const { return {{index * pitch, width}, index, ahead}; }

  Vec<T> read(const T* from) const { return Lanes<T>{0, width}.load(from); }
  void write(T* to, Vec<T> statistic) const { Lanes<T>{0, width}.store(to, statistic); }

  template <class Body>
  void each(Body body) const {
    for (int64_t i = 0; i < length; ++i) body(place(i));
  }

  template <class Term>
  Vec<T> sum(Term term) const {
    constexpr int64_t kBlock = 128;
    typedef double Wide __attribute__((vector_size(sizeof(double) * kLanes<T>)));
    Wide total = {};
    for (int64_t done = 0; done < length; done += kBlock) {
      Vec<T> block = {};
      for (int64_t i = done; i < std::min(length, done + kBlock); ++i) block += term(place(i));
      if (length <= kBlock) return block;
      total += __builtin_convertvector(block, Wide);
    }
    return __builtin_convertvector(total, Vec<T>);
  }

  Vec<T> largest(const auto* from) const {
    Vec<T> best = splat(-kInfinity<T>);
    each([&](Place at) { best = max(best, at.load(from)); });
    return best;
  }
};

// A contiguous array as outer x length x inner elements, with lines along the middle.
template <class T>
struct Lines {
  int64_t outer = 1, length, inner = 1;

  Lines(const Array& array, int dim) : length(array.shape[dim]) {
    for (int d = 0; d < dim; ++d) outer *= array.shape[d];
    for (int d = dim + 1; d < array.ndim; ++d) inner *= array.shape[d];
  }

  // How many Rows or Columns that makes, and how many of them are worth a task.
  int64_t groups() const { return outer * ceil_div(inner, kLanes<T>); }
  int64_t grain() const { return ceil_div(kLineTaskElements, length * std::min<int64_t>(inner, kLanes<T>)); }

  // Calls body(line, the offset of its first element, its number among the lines) for a range of groups.
  template <class Body>
  RUSHLIGHT_FLATTEN void visit(int64_t begin, int64_t end, Body body) const {
    if (inner == 1) {
      for (int64_t row = begin; row < end; ++row) body(Row<T>{length}, row * length, row);
      return;
    }
    const int64_t across = ceil_div(inner, kLanes<T>);
    for (int64_t group = begin; group < end; ++group) {
      const int64_t slab = group / across, column = group % across * kLanes<T>;
      const Columns<T> columns{std::min<int64_t>(kLanes<T>, inner - column), length, inner};
      body(columns, slab * length * inner + column, slab * inner + column);
    }
  }
};

// exp(x) for a term of a softmax, with x at most 0. A subnormal result may come out as 0, which takes a third fewer
// instructions and spares later arithmetic its slow path. Callers that divide by the sum of the terms, and must keep
// the smallest, can have them all multiplied by 2^kBoost. Doubles need no boost, and get none.
template <int kBoost = 0>
RUSHLIGHT_INLINE Vec<float> exp_below_peak(Vec<float> x) {
  const SplitExp split(max(splat((127 + kBoost) * -0.693f), x));
  const Vec<float> power = power_of_two(split.exponent + kBoost);  // Zero at the bound.
  return split.fraction * power + power;
}

template <int kBoost = 0>
RUSHLIGHT_INLINE Vec<double> exp_below_peak(Vec<double> x) {
  return exp(x);
}

// log(sum(exp(x))) of a line, in two parts: their sum would lose the second when the first is large.
// A NaN that the peak misses still reaches `log_total`.
template <class T>
struct LogSumExp {
  Vec<T> peak, log_total;

  template <class Line>
  static LogSumExp of(const Line& line, const auto* x) {
    const Vec<T> peak = line.largest(x);
    return {peak, log(line.sum([&](auto at) { return exp_below_peak(at.load(x) - peak); }))};
  }

  Vec<T> log_probability(Vec<T> x) const { return (x - peak) - log_total; }
};

}  // namespace rushlight
