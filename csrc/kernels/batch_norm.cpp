// Batch normalisation. The large arrays of a call are all contiguous, or all have their channels last.
#include "kernels/bind.h"
#include "kernels/moments.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

// Elements of one or more channels, in an array that is contiguous or has its channels last.
template <class T, class Line>
struct Piece {
  Line line;
  int64_t channel, offset;

  T* elements(const Array& array) const { return array.data<T>() + offset; }

  // For arrays with one value for each channel.
  Vec<T> read(const Array& array, T absent = 0) const {
    return array ? line.read(array.data<T>() + channel) : splat(absent);
  }
  void write(const Array& array, Vec<T> value) const { line.write(array.data<T>() + channel, value); }

  Vec<T> sum(const Array& array) const {
    return line.sum([from = elements(array)](auto at) { return at.load(from); });
  }

  void normalize(double eps, const Array& x, const Array& weight, const Array& bias, const Array& mean,
                 const Array& variance, const Array& out) const {
    const Vec<T> center = read(mean), shift = read(bias);
    const Vec<T> scale = inverse_deviation(read(variance), eps) * read(weight, 1);
    const T* from = elements(x);
    T* to = elements(out);
    line.each([&](auto at) { at.store(to, (at.load(from) - center) * scale + shift); });
  }
};

bool has_channels_last(const Array& x) { return x.shape[1] > 1 && x.strides[1] == 1; }
int64_t values_per_channel(const Array& x) { return x.numel() / x.shape[1]; }

// For a contiguous array. A task takes whole channels, so that its later passes find them in the cache.
template <class Body>
void for_each_channel(const Array& x, Body body) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const int64_t channels = x.shape[1], count = values_per_channel(x);
    const int64_t batch = channels > 1 ? x.shape[0] : 1, area = count / batch;
    parallel_ranges(channels, ceil_div(kLineTaskElements, count), [&](int64_t begin, int64_t end) RUSHLIGHT_FLATTEN {
      for (int64_t c = begin; c < end; ++c) body(Piece<T, Row<T>>{{area, batch, channels * area}, c, c * area});
    });
  });
}

// With channels last, a whole channel would touch every cache line. So tasks take ranges of rows, a few at a time.
constexpr int64_t kTileRows = 16;

template <class T, class Body>
RUSHLIGHT_FLATTEN void for_each_tile(int64_t channels, int64_t begin, int64_t end, Body body) {
  for (int64_t row = begin; row < end; row += kTileRows) {
    for (int64_t c = 0; c < channels; c += kLanes<T>) {
      const int64_t width = std::min<int64_t>(kLanes<T>, channels - c), height = std::min(kTileRows, end - row);
      body(Piece<T, Columns<T>>{{width, height, channels, kTileRows * channels}, c, row * channels + c});
    }
  }
}

// Calls body(piece) on pieces that together cover `x`.
template <class Body>
void for_each_piece(const Array& x, Body body) {
  if (!has_channels_last(x)) return for_each_channel(x, body);
  with_float_type(x.dtype, [&]<class T>(T) {
    parallel_ranges(values_per_channel(x), round_up(ceil_div(kLineTaskElements, x.shape[1]), kTileRows),
                    [&](int64_t begin, int64_t end) { for_each_tile<T>(x.shape[1], begin, end, body); });
  });
}

// With channels last: for each channel, writes the sum of term(piece) over its pieces, divided by `divisor`.
template <class Term>
void sum_over_tiles(int64_t tasks, const Array& x, int64_t divisor, const Array& out, Scratch scratch, Term term) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const int64_t channels = x.shape[1], rows = values_per_channel(x), pitch = Scratch::room<T>(channels) / sizeof(T);
    T* const partial = scratch.take<T>(tasks * pitch);
    parallel_tasks(tasks, INT32_MAX, [&](int64_t task, int) {
      T* sums = partial + task * pitch;
      std::fill_n(sums, pitch, 0);
      for_each_tile<T>(channels, rows * task / tasks, rows * (task + 1) / tasks,
                       [&](auto piece) { store(sums + piece.channel, load(sums + piece.channel) + term(piece)); });
    });
    for (int64_t c = 0; c < channels; ++c) {
      double total = 0;
      for (int64_t task = 0; task < tasks; ++task) total += partial[task * pitch + c];
      out.data<T>()[c] = static_cast<T>(total / divisor);
    }
  });
}

void batch_norm_eval(double eps, const Array& x, const Array& weight, const Array& bias, const Array& mean,
                     const Array& variance, const Array& out) {
  for_each_piece(x, [&](auto piece) { piece.normalize(eps, x, weight, bias, mean, variance, out); });
}

// Here and below, `tasks` and `scratch` serve only an array with its channels last.
void batch_norm(int64_t tasks, double eps, const Array& x, const Array& weight, const Array& bias, const Array& out,
                const Array& mean, const Array& variance, Scratch scratch) {
  const int64_t count = values_per_channel(x);
  if (has_channels_last(x)) {
    sum_over_tiles(tasks, x, count, mean, scratch, [&](auto piece) { return piece.sum(x); });
    sum_over_tiles(tasks, x, count, variance, scratch,
                   [&](auto piece) { return sum_of_squares(piece.line, piece.elements(x), piece.read(mean)); });
    return batch_norm_eval(eps, x, weight, bias, mean, variance, out);
  }
  for_each_channel(x, [&]<class T>(Piece<T, Row<T>> piece) {
    const auto moments = Moments<T>::of(piece.line, piece.elements(x));
    piece.write(mean, moments.mean);
    piece.write(variance, moments.variance);
    piece.normalize(eps, x, weight, bias, mean, variance, out);
  });
}

void batch_norm_affine_backward(int64_t tasks, double eps, const Array& grad, const Array& x, const Array& mean,
                                const Array& variance, const Array& grad_weight, const Array& grad_bias,
                                Scratch scratch) {
  const auto weight_term = [&](auto piece) {
    const auto center = piece.read(mean);
    const auto *from = piece.elements(x), *incoming = piece.elements(grad);
    return piece.line.sum([&](auto at) { return at.load(incoming) * (at.load(from) - center); }) *
           inverse_deviation(piece.read(variance), eps);
  };
  if (has_channels_last(x)) {
    sum_over_tiles(tasks, x, 1, grad_weight, scratch, weight_term);
    return sum_over_tiles(tasks, x, 1, grad_bias, scratch, [&](auto piece) { return piece.sum(grad); });
  }
  for_each_channel(x, [&](auto piece) {
    piece.write(grad_weight, weight_term(piece));
    piece.write(grad_bias, piece.sum(grad));
  });
}

// `out` may be `grad`.
void batch_norm_backward(double eps, const Array& grad, const Array& x, const Array& weight, const Array& mean,
                         const Array& variance, const Array& grad_weight, const Array& grad_bias, const Array& out) {
  const int64_t count = values_per_channel(x);
  for_each_piece(x, [&]<class T, class Line>(Piece<T, Line> piece) {
    const T *from = piece.elements(x), *incoming = piece.elements(grad), n = static_cast<T>(count);
    T* to = piece.elements(out);
    const Vec<T> center = piece.read(mean), inverse = inverse_deviation(piece.read(variance), eps);
    const Vec<T> level = piece.read(grad_bias) / n, slope = piece.read(grad_weight) / n * inverse;
    const Vec<T> scale = inverse * piece.read(weight, 1);
    piece.line.each(
        [&](auto at) { at.store(to, (at.load(incoming) - level - (at.load(from) - center) * slope) * scale); });
  });
}

void update_running_statistics(const Array& mean, const Array& variance, double momentum, double correction,
                               const Array& running_mean, const Array& running_variance) {
  with_float_type(mean.dtype, [&]<class T>(T) {
    for (int64_t c = 0; c < mean.shape[0]; ++c) {
      T &first = running_mean.data<T>()[c], &second = running_variance.data<T>()[c];
      first = static_cast<T>((1 - momentum) * first + momentum * mean.data<T>()[c]);
      second = static_cast<T>((1 - momentum) * second + momentum * correction * variance.data<T>()[c]);
    }
  });
}

}  // namespace

RUSHLIGHT_KERNEL(batch_norm);
RUSHLIGHT_KERNEL(batch_norm_eval);
RUSHLIGHT_KERNEL(batch_norm_affine_backward);
RUSHLIGHT_KERNEL(batch_norm_backward);
RUSHLIGHT_KERNEL(update_running_statistics);

}  // namespace rushlight
