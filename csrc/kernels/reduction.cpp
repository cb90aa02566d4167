// Sums, norms and extremes over any dimensions.
//
// Short blocks are reduced in the array's own precision and joined in double, so the error does not grow with the size.
#include <cmath>

#include "kernels/bind.h"
#include "kernels/loop_nest.h"
#include "kernels/transpose.h"
#include "kernels/vector_math.h"

namespace rushlight {
namespace {

// A reducer joins `term(x)` of each element. `join` takes vectors or scalars, and `term` keeps the identity.
struct Sum {
  static constexpr double kIdentity = 0;
  static auto term(auto x) { return x; }
  static auto join(auto a, auto b) { return a + b; }
};

struct SumOfSquares : Sum {
  static auto term(auto x) { return x * x; }
};

struct SumOfMagnitudes : Sum {
  static auto term(auto x) { return abs(x); }
};

struct Max : Sum {
  static constexpr double kIdentity = -kInfinity<double>;
  static auto join(auto a, auto b) { return a != a ? a : (a > b ? a : b); }
};

struct Min : Sum {
  static constexpr double kIdentity = kInfinity<double>;
  static auto join(auto a, auto b) { return a != a ? a : (a < b ? a : b); }
};

constexpr int64_t kBlockVectors = 128;  // Along a row, shared among kChains accumulators.
constexpr int kChains = 4;
constexpr int64_t kBlockRows = 16;      // Down a column.
constexpr int64_t kStripCols = 512;     // Results that one task accumulates side by side.
constexpr int64_t kMaxPartials = 4096;  // When results are few, each is computed in parts; this bounds all of them.
constexpr int64_t kMaxParts = 64;

template <int kDistance>
struct Partner {
  constexpr int operator()(int lane) const { return lane ^ kDistance; }
};

template <class Reducer, class T>
class Reduction {
 public:
  using Finish = double (*)(double total, double count);

  // `dims` ascend. `out` is contiguous, so it does not matter whether it keeps them.
  Reduction(const Ints& dims, const Array& x, const Array& out, Finish finish)
      : x_(x.data<T>()), out_(out.data<T>()), finish_(finish) {
    int64_t out_stride = 1;
    for (int d = x.ndim - 1, next = dims.size - 1; d >= 0; --d) {
      if (next >= 0 && dims[next] == d) {
        reduced_.add({x.shape[d], {x.strides[d]}});
        --next;
      } else {
        kept_.add({x.shape[d], {x.strides[d], out_stride}});
        out_stride *= x.shape[d];
      }
    }
    reduced_.merge();
    kept_.merge();
    count_ = reduced_.count();
  }

  void run() const {
    const Loop &across = kept_.loops[0], &along = reduced_.loops[0];
    // Vectors run over neighbouring results if those are what is contiguous, or if rows are too short to fill them.
    const bool by_columns = across.size >= kLanes<T> && (across.strides[0] == 1 || along.size < kLanes<T>);
    const int64_t results = kept_.count();
    const int64_t widest = by_columns ? kStripCols : std::min(kStripCols, ceil_div(kTaskElements, count_));
    const int64_t width = std::min(across.size, widest);
    const int64_t strips_per_row = ceil_div(across.size, width), strips = strips_per_row * kept_.count(1);
    const int64_t wanted_parts = std::min({count_ * width / kTaskElements, kMaxPartials / results, kMaxParts});
    const int64_t span = round_up(ceil_div(count_, std::max<int64_t>(wanted_parts, 1)), kBlockRows);
    const int64_t parts = ceil_div(count_, span);

    double partials[kMaxPartials];
    parallel_ranges(strips * parts, kTaskElements / (std::min(span, count_) * width), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t part = item / strips, strip = item % strips, col = strip % strips_per_row * width;
        const int64_t result = strip / strips_per_row * across.size + col, cols = std::min(width, across.size - col);
        const int64_t first = part * span, last = std::min(count_, first + span);
        const T* x = x_ + kept_.offset(0, result);
        double totals[kStripCols];
        std::fill_n(totals, round_up(cols, kLanes<T>), Reducer::kIdentity);
        if (by_columns) {
          reduce_columns(x, cols, first, last, totals);
        } else {
          reduce_rows(x, cols, first, last, totals);
        }
        if (parts > 1) {
          std::copy_n(totals, cols, partials + part * results + result);
        } else {
          T* out = out_ + kept_.offset(1, result);
          for (int64_t i = 0; i < cols; ++i) out[i * across.strides[1]] = finished(totals[i]);
        }
      }
    });
    for (int64_t result = 0; parts > 1 && result < results; ++result) {
      double total = partials[result];
      for (int64_t part = 1; part < parts; ++part) total = Reducer::join(total, partials[part * results + result]);
      out_[kept_.offset(1, result)] = finished(total);
    }
  }

 private:
  T finished(double total) const { return static_cast<T>(finish_(total, static_cast<double>(count_))); }

  static RUSHLIGHT_INLINE Vec<T> identity() { return splat(static_cast<T>(Reducer::kIdentity)); }

  // The terms of up to `count` elements.
  static RUSHLIGHT_INLINE Vec<T> terms(const T* x, int64_t stride, int64_t count) {
    if (stride == 1 && count >= kLanes<T>) return Reducer::term(load(x));
    Vec<T> gathered = identity();
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      if (lane < count) gathered[lane] = x[lane * stride];
    }
    return Reducer::term(gathered);
  }

  template <int kDistance = kLanes<T> / 2>
  static RUSHLIGHT_INLINE T join_lanes(Vec<T> x) {
    if constexpr (kDistance == 0) {
      return x[0];
    } else {
      const Vec<T> partners = shuffle<T>(x, x, Partner<kDistance>{}, std::make_integer_sequence<int, kLanes<T>>{});
      return join_lanes<kDistance / 2>(Reducer::join(x, partners));
    }
  }

  static RUSHLIGHT_INLINE double reduce_block(const T* x, int64_t stride, int64_t count) {
    Vec<T> chains[kChains];
    for (Vec<T>& chain : chains) chain = identity();
    int64_t i = 0;
    while (stride == 1 && i + kChains * kLanes<T> <= count) {
      for (Vec<T>& chain : chains) {
        chain = Reducer::join(chain, Reducer::term(load(x + i)));
        i += kLanes<T>;
      }
    }
    Vec<T> all = chains[0];
    for (int c = 1; c < kChains; ++c) all = Reducer::join(all, chains[c]);
    for (; i < count; i += kLanes<T>) all = Reducer::join(all, terms(x + i * stride, stride, count - i));
    return join_lanes(all);
  }

  // Joins the elements from `first` to `last` of `cols` neighbouring results, with vectors along the elements.
  void reduce_rows(const T* x, int64_t cols, int64_t first, int64_t last, double* totals) const {
    const int64_t size = reduced_.loops[0].size, stride = reduced_.loops[0].strides[0];
    const int64_t block = (stride == 1 ? kBlockVectors : kBlockVectors / kChains) * kLanes<T>;
    const int64_t step = kept_.loops[0].strides[0];
    while (first < last) {
      const int64_t count = std::min({block, size - first % size, last - first});
      const T* start = x + reduced_.offset(0, first);
      for (int64_t col = 0; col < cols; ++col) {
        totals[col] = Reducer::join(totals[col], reduce_block(start + col * step, stride, count));
      }
      first += count;
    }
  }

  // The same, with vectors across the results.
  void reduce_columns(const T* x, int64_t cols, int64_t first, int64_t last, double* totals) const {
    const int64_t step = kept_.loops[0].strides[0];
    const int64_t size = reduced_.loops[0].size, stride = reduced_.loops[0].strides[0];
    while (first < last) {
      const int64_t rows = std::min({kBlockRows, size - first % size, last - first});
      const T* start = x + reduced_.offset(0, first);
      int64_t col = 0;
      for (; step == 1 && col + kChains * kLanes<T> <= cols; col += kChains * kLanes<T>) {
        join_columns<kChains>(start + col, rows, stride, 1, kChains * kLanes<T>, totals + col);
      }
      for (; col < cols; col += kLanes<T>) {
        join_columns<1>(start + col * step, rows, stride, step, cols - col, totals + col);
      }
      first += rows;
    }
  }

  template <int kVectors>
  static RUSHLIGHT_INLINE void join_columns(const T* x, int64_t rows, int64_t stride, int64_t step, int64_t cols,
                                            double* totals) {
    Vec<T> chains[kVectors];
    for (Vec<T>& chain : chains) chain = identity();
    for (int64_t row = 0; row < rows; ++row, x += stride) {
      for (int c = 0; c < kVectors; ++c) {
        chains[c] = Reducer::join(chains[c], terms(x + c * kLanes<T> * step, step, cols - c * kLanes<T>));
      }
    }
    T block[kVectors * kLanes<T>];
    for (int c = 0; c < kVectors; ++c) store(block + c * kLanes<T>, chains[c]);
    for (int i = 0; i < kVectors * kLanes<T>; ++i) totals[i] = Reducer::join(totals[i], double{block[i]});
  }

  const T* x_;
  T* out_;
  Finish finish_;
  LoopNest kept_, reduced_;
  int64_t count_;
};

template <class Reducer>
void reduce(const Ints& dims, const Array& x, const Array& out,
            double (*finish)(double total, double count) = [](double total, double) { return total; }) {
  with_float_type(x.dtype, [&]<class T>(T) { Reduction<Reducer, T>(dims, x, out, finish).run(); });
}

void sum(const Ints& dims, const Array& x, const Array& out) { reduce<Sum>(dims, x, out); }
void sum_of_magnitudes(const Ints& dims, const Array& x, const Array& out) { reduce<SumOfMagnitudes>(dims, x, out); }
void amax(const Ints& dims, const Array& x, const Array& out) { reduce<Max>(dims, x, out); }
void amin(const Ints& dims, const Array& x, const Array& out) { reduce<Min>(dims, x, out); }

void mean(const Ints& dims, const Array& x, const Array& out) {
  reduce<Sum>(dims, x, out, [](double total, double count) { return total / count; });
}

void euclidean_norm(const Ints& dims, const Array& x, const Array& out) {
  reduce<SumOfSquares>(dims, x, out, [](double total, double) { return std::sqrt(total); });
}

}  // namespace

RUSHLIGHT_KERNEL(sum);
RUSHLIGHT_KERNEL(mean);
RUSHLIGHT_KERNEL(amax);
RUSHLIGHT_KERNEL(amin);
RUSHLIGHT_KERNEL(sum_of_magnitudes);
RUSHLIGHT_KERNEL(euclidean_norm);

}  // namespace rushlight
