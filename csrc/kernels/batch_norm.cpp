// Batch normalisation. The large arrays of a call are all contiguous, or all have their channels last.
//
// Either way they are read in the order of memory, since that is all that the processor fetches ahead.
#include <type_traits>

#include "kernels/bind.h"
#include "kernels/moments.h"
#include "kernels/parallel.h"

namespace rushlight {
namespace {

// The channels in the lanes of a vector: one in all of them, or with channels last, `count` side by side.
template <class T>
struct Channels {
  int64_t first, count = 0;

  // For arrays with one value for each channel.
  Vec<T> read(const Array& array, T absent = 0) const {
    if (!array) return splat(absent);
    return count ? Lanes<T>{first, count}.load(array.data<T>()) : splat(array.data<T>()[first]);
  }
};

bool has_channels_last(const Array& x) { return x.shape[1] > 1 && x.strides[1] == 1; }
int64_t values_per_channel(const Array& x) { return x.numel() / x.shape[1]; }

// A *map* is a formula for elements. Its constructor reads what it needs of some channels, and it is then applied to
// vectors of them.

template <class T>
struct Normalize {
  Vec<T> center, scale, shift;

  Normalize() = default;
  Normalize(Channels<T> of, double eps, const Array& weight, const Array& bias, const Array& mean,
            const Array& variance)
      : center(of.read(mean)),
        scale(inverse_deviation(of.read(variance), eps) * of.read(weight, 1)),
        shift(of.read(bias)) {}

  Vec<T> operator()(Vec<T> x) const { return (x - center) * scale + shift; }
};

template <class T>
struct InputGradient {
  Vec<T> center, level, slope, scale;

  InputGradient() = default;
  InputGradient(Channels<T> of, double eps, T count, const Array& weight, const Array& mean, const Array& variance,
                const Array& grad_weight, const Array& grad_bias)
      : center(of.read(mean)), level(of.read(grad_bias) / count) {
    const Vec<T> inverse = inverse_deviation(of.read(variance), eps);
    slope = of.read(grad_weight) / count * inverse;
    scale = inverse * of.read(weight, 1);
  }

  Vec<T> operator()(Vec<T> grad, Vec<T> x) const { return (grad - level - (x - center) * slope) * scale; }
};

// Calls body(channel, its row, the row's offset) for a contiguous array. A task takes whole channels, so that its later
// passes find them in the cache.
template <class T, class Body>
void for_each_channel(const Array& x, Body body) {
  const int64_t channels = x.shape[1], count = values_per_channel(x);
  const int64_t batch = channels > 1 ? x.shape[0] : 1, area = count / batch;
  parallel_ranges(channels, ceil_div(kLineTaskElements, count), [&](int64_t begin, int64_t end) RUSHLIGHT_FLATTEN {
    for (int64_t c = begin; c < end; ++c) body(c, Row<T>{area, batch, channels * area}, c * area);
  });
}

template <class T, class Map, class... From>
void map_row(const Row<T>& row, const Map map, T* to, const From*... from) {
  row.each([&](auto at) { at.store(to, map(at.load(from)...)); });
}

// Fills `out` by the maps that make(channels) gives.
template <class T, class Make, class... From>
void map_elements(const Array& out, const Make& make, const From*... from) {
  T* const to = out.data<T>();
  if (!has_channels_last(out)) {
    return for_each_channel<T>(
        out, [&](int64_t c, Row<T> row, int64_t offset) { map_row(row, make({c}), to + offset, (from + offset)...); });
  }
  constexpr int64_t kHeld = 2048 / kVectorBytes, kLeastRows = 64;  // Maps held at once, and rows that repay them.
  const int64_t channels = out.shape[1], grain = std::max(ceil_div(4 * kLineTaskElements, channels), kLeastRows);
  parallel_ranges(values_per_channel(out), grain, [&](int64_t begin, int64_t end) RUSHLIGHT_FLATTEN {
    decltype(make({0})) maps[kHeld];
    for (int64_t first = 0; first < channels; first += kHeld * kLanes<T>) {
      const Row<T> pixel{std::min(kHeld * kLanes<T>, channels - first)};
      pixel.each([&](auto at) { maps[at.offset / kLanes<T>] = make({first + at.offset, at.count}); });
      for (int64_t offset = begin * channels + first; offset < end * channels; offset += channels) {
        const auto* map = maps;
        pixel.each([&](auto at) { at.store(to + offset, (*map++)(at.load(from + offset)...)); });
      }
    }
  });
}

// With channels last: two sums for each channel, kept apart for each task's range of rows.
template <class T>
class PartialSums {
 public:
  static constexpr int kRows = 4;  // Added at once.

  PartialSums(int64_t most_tasks, const Array& x, Scratch scratch)
      : channels(x.shape[1]),
        rows(values_per_channel(x)),
        task_rows(round_up(ceil_div(rows, most_tasks), kRows)),
        tasks(ceil_div(rows, task_rows)),
        pitch(Scratch::room<T>(channels) / sizeof(T)),
        sums(scratch.take<T>(2 * tasks * pitch)) {}

  // Calls add(some channels, how many rows it has had, how many it gets, where they start, the first sum, the second).
  template <class Add>
  void gather(const Add& add) const {
    parallel_tasks(tasks, INT32_MAX, [&](int64_t task, int) RUSHLIGHT_FLATTEN {
      T *const firsts = sums + 2 * task * pitch, *const seconds = firsts + pitch;
      std::fill_n(firsts, 2 * pitch, 0);
      const int64_t begin = first_row(task), end = first_row(task + 1);
      const auto add_rows = [&](int64_t row, auto count) {
        Row<T>{channels}.each([&, add](Lanes<T> at) {
          Vec<T> first = load(firsts + at.offset), second = load(seconds + at.offset);
          add(at, row - begin, count, row * channels, first, second);
          store(firsts + at.offset, first), store(seconds + at.offset, second);
        });
      };
      int64_t row = begin;
      for (; row + kRows <= end; row += kRows) add_rows(row, std::integral_constant<int, kRows>{});
      for (; row < end; ++row) add_rows(row, std::integral_constant<int, 1>{});
    });
  }

  // The sum over the tasks of term(its number of rows, its first sum, its second).
  template <class Term>
  double total(int64_t channel, const Term& term) const {
    double result = 0;
    for (int64_t task = 0; task < tasks; ++task) {
      const T* const own = sums + 2 * task * pitch + channel;
      result += term(first_row(task + 1) - first_row(task), own[0], own[pitch]);
    }
    return result;
  }

 private:
  int64_t channels, rows, task_rows, tasks, pitch;
  T* sums;

  int64_t first_row(int64_t task) const { return std::min(task * task_rows, rows); }
};

// In one pass. Sums of squares are about their own rows' mean, and are joined as by Chan, Golub and LeVeque.
template <class T>
void find_moments(const PartialSums<T>& partial, const Array& x, T* mean, T* variance) {
  const int64_t channels = x.shape[1], rows = values_per_channel(x);
  partial.gather([channels, from = x.data<T>()](Lanes<T> at, T had, auto count, int64_t offset, Vec<T>& sum,
                                                Vec<T>& squares) {
    Vec<T> values[decltype(count)::value], fresh{};
    for (int i = 0; i < count; ++i) fresh += values[i] = at.load(from + offset + i * channels);
    const T n = count;
    const Vec<T> center = fresh / n, gap = had ? center - sum * (1 / had) : Vec<T>{};
    Vec<T> more = gap * gap * (had * n / (had + n));
    for (const Vec<T> value : values) more += (value - center) * (value - center);
    sum += fresh, squares += more;
  });
  parallel_ranges(channels, 64, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      const double center = partial.total(c, [](double, double sum, double) { return sum; }) / rows;
      const auto about_center = [&](double n, double sum, double squares) {
        return squares + (sum - n * center) * (sum - n * center) / n;
      };
      mean[c] = static_cast<T>(center);
      variance[c] = static_cast<T>(partial.total(c, about_center) / rows);
    }
  });
}

// Kernels

void batch_norm_eval(double eps, const Array& x, const Array& weight, const Array& bias, const Array& mean,
                     const Array& variance, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const auto make = [&](Channels<T> of) { return Normalize<T>(of, eps, weight, bias, mean, variance); };
    map_elements<T>(out, make, x.data<T>());
  });
}

// Here and below, `tasks` and `scratch` serve only an array with its channels last.
void batch_norm(int64_t tasks, double eps, const Array& x, const Array& weight, const Array& bias, const Array& out,
                const Array& mean, const Array& variance, Scratch scratch) {
  with_float_type(x.dtype, [&]<class T>(T) {
    if (has_channels_last(x)) {
      find_moments<T>({tasks, x, scratch}, x, mean.data<T>(), variance.data<T>());
      return batch_norm_eval(eps, x, weight, bias, mean, variance, out);
    }
    for_each_channel<T>(x, [&](int64_t c, Row<T> row, int64_t offset) {
      const auto moments = Moments<T>::of(row, x.data<T>() + offset);
      row.write(mean.data<T>() + c, moments.mean);
      row.write(variance.data<T>() + c, moments.variance);
      map_row(row, Normalize<T>({c}, eps, weight, bias, mean, variance), out.data<T>() + offset, x.data<T>() + offset);
    });
  });
}

void batch_norm_affine_backward(int64_t tasks, double eps, const Array& grad, const Array& x, const Array& mean,
                                const Array& variance, const Array& grad_weight, const Array& grad_bias,
                                Scratch scratch) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const T *incoming = grad.data<T>(), *from = x.data<T>(), *means = mean.data<T>();
    const auto write = [&](int64_t c, double products, double sum) {
      grad_weight.data<T>()[c] = static_cast<T>(products) * inverse_deviation(Channels<T>{c}.read(variance), eps)[0];
      grad_bias.data<T>()[c] = static_cast<T>(sum);
    };
    if (!has_channels_last(x)) {
      return for_each_channel<T>(x, [&](int64_t c, Row<T> row, int64_t offset) {
        const auto product = [&, center = means[c]](auto at) {
          return at.load(incoming + offset) * (at.load(from + offset) - center);
        };
        const T products = row.sum(product)[0];
        write(c, products, row.sum([&](auto at) { return at.load(incoming + offset); })[0]);
      });
    }
    const int64_t channels = x.shape[1];
    const PartialSums<T> partial(tasks, x, scratch);
    partial.gather([=](Lanes<T> at, T, auto count, int64_t offset, Vec<T>& products, Vec<T>& sum) {
      Vec<T> more_products{}, more{};
      for (int i = 0; i < count; ++i, offset += channels) {
        more += at.load(incoming + offset);
        more_products += at.load(incoming + offset) * (at.load(from + offset) - at.load(means));
      }
      products += more_products, sum += more;
    });
    parallel_ranges(channels, 64, [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) {
        write(c, partial.total(c, [](double, double products, double) { return products; }),
              partial.total(c, [](double, double, double sum) { return sum; }));
      }
    });
  });
}

// `out` may be `grad`.
void batch_norm_backward(double eps, const Array& grad, const Array& x, const Array& weight, const Array& mean,
                         const Array& variance, const Array& grad_weight, const Array& grad_bias, const Array& out) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const auto make = [&, count = static_cast<T>(values_per_channel(x))](Channels<T> of) {
      return InputGradient<T>(of, eps, count, weight, mean, variance, grad_weight, grad_bias);
    };
    map_elements<T>(out, make, grad.data<T>(), x.data<T>());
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
