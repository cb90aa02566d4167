// Scaled dot-product attention, one tile of scores at a time (Dao et al., 2022).
//
// Query, key and value share their leading dimensions, except that several consecutive query heads may use one key
// head. The last dimension of every result is contiguous. `log_sums` holds each row's log-sum-exp in two parts, the
// largest score and the rest, because a huge additive mask would absorb the second.
#include <cmath>

#include "kernels/batch.h"
#include "kernels/bind.h"
#include "kernels/copy_matrix.h"
#include "kernels/gemm.h"
#include "kernels/lines.h"
#include "kernels/parallel.h"
#include "kernels/philox.h"
#include "kernels/vector_math.h"

namespace rushlight {
namespace {

// Scores are made in strips, which stay in L1 and follow the edge of a causal mask closely. The backward pass gathers
// several into a tile, since the products that give the gradients of keys and values run along the queries.
constexpr int64_t kStrip = 2 * kTileRows, kKeys = 256, kQueries = 8 * kStrip;
constexpr int64_t kPitch = kKeys + 16;               // Its columns would share cache sets if this were kKeys.
constexpr int64_t kQueriesPerTask = 96 * kTileRows;  // Each task packs the keys anew.

int64_t queries_per_task(int64_t heads) { return heads < 8 ? kQueriesPerTask / 6 : kQueriesPerTask; }

template <class T>
Matrix<T> rows_of(Matrix<T> matrix, int64_t first, int64_t count) {
  return matrix.block(first, 0, count, matrix.cols);
}

template <class T>
void multiply_row(T* row, int64_t count, T factor) {
  for (int64_t j = 0; j < count; ++j) row[j] *= factor;
}

// What the forward and the backward pass share.
template <class T>
struct Attention {
  const Array &query, &key, &value, &mask;
  bool causal;
  T scale;
  double dropout_p;
  uint64_t seed;

  int64_t queries = query.shape[query.ndim - 2], keys = key.shape[key.ndim - 2];
  int64_t group = batch_count(query) / batch_count(key);
  Dropout<T> dropout{seed, dropout_p};

  // How many of `count` keys from `first` on the query `row` can see.
  int64_t visible(int64_t row, int64_t first, int64_t count) const {
    return causal ? std::clamp<int64_t>(row + 1 - first, 0, count) : count;
  }

  // There are fewer elements to scale in the keys than in the scores.
  RightPanels<T> pack_scaled(Matrix<const T> keys, T* room) const {
    const RightPanels<T> panels = pack_right(keys, room);
    multiply_row(room, packed_right_size<T>(keys.rows, keys.cols), scale);
    return panels;
  }

  // Fills `strip` with the masked scores of `q`, the queries from `top` on, and the keys from `first` on. Rows are
  // filled up to whole vectors with the score of a hidden key.
  void score(int64_t head, int64_t top, int64_t first, Matrix<const T> q, RightPanels<T> scaled_keys,
             Matrix<T> strip) const {
    const int64_t padded = round_up(strip.cols, kLanes<T>);
    multiply_panels<T>(left_in_place(q), scaled_keys, q.cols, {strip.data, strip.rows, padded, kPitch}, {});
    if (mask && mask.dtype == DType::Bool) {
      add_mask<uint8_t>(head, top, first, strip, [](uint8_t keep) { return keep ? T{0} : -kInfinity<T>; });
    } else if (mask) {
      add_mask<T>(head, top, first, strip, [](T bias) { return bias; });
    }
    for (int64_t i = 0; i < strip.rows; ++i) {
      const int64_t seen = visible(top + i, first, strip.cols);
      for (int64_t j = seen / kLanes<T> * kLanes<T>; j < padded; j += kLanes<T>) {
        store(&strip(i, j), first_lanes<T>(seen - j) ? load(&strip(i, j)) : splat(-kInfinity<T>));
      }
    }
  }

  template <class Element, class Bias>
  void add_mask(int64_t head, int64_t top, int64_t first, Matrix<T> strip, Bias bias) const {
    const auto given = matrix_at<const Element>(mask, query, head, queries, keys);
    for (int64_t i = 0; i < strip.rows; ++i) {
      T* const __restrict scores = &strip(i, 0);
      for (int64_t j = 0; j < strip.cols; ++j) scores[j] += bias(given(top + i, first + j));
    }
  }

  // The mask is the one that dropout would give the whole array of weights.
  void drop(int64_t head, int64_t row, int64_t first, int64_t count, const T* from, T* to) const {
    dropout.apply((head * queries + row) * keys + first, count, from, to);
  }
};

// The softmax of one row, over keys that arrive in blocks.
template <class T>
struct RunningSoftmax {
  T largest = -kInfinity<T>, sum = 0;

  T shift() const { return largest == -kInfinity<T> ? 0 : largest; }  // A hidden row gets weights of 0, not NaN.

  // Takes note of the largest score. Returns the factor that brings the earlier weights to its scale.
  T rescale(const T* scores, int64_t count) {
    const T before = largest;
    largest = std::max(before, Row<T>{round_up(count, kLanes<T>)}.largest(scores)[0]);
    const T factor = before == -kInfinity<T> ? 0 : before == largest ? 1 : std::exp(before - largest);
    sum *= factor;
    return factor;
  }

  // Then turns the scores into weights, not yet normalised.
  void absorb(T* scores, int64_t count) {
    const T offset = shift();
    Vec<T> total = {};
    for (int64_t j = 0; j < count; j += kLanes<T>) {
      const Vec<T> weights = exp_below_peak(load(scores + j) - offset);
      store(scores + j, weights);
      total += weights;
    }
    sum += sum_lanes<T>(total);
  }
};

// One worker's scratch. Made with no memory, it just counts the bytes that it needs.
template <class T>
struct Workspace {
  char* base;
  int64_t bytes = 0;
  T *keys, *values, *weights;
  T *plain_keys = nullptr, *queries = nullptr, *grads = nullptr, *grad_scores = nullptr;
  T *grad_keys = nullptr, *grad_values = nullptr;

  Workspace(char* memory, int64_t key_count, int64_t width, bool backward) : base(memory) {
    const int64_t block = round_up(std::min(key_count, kKeys), kTileCols<T>), padded = round_up(width, kTileCols<T>);
    keys = take(block * padded), values = take(block * padded), weights = take((backward ? kQueries : kStrip) * kPitch);
    if (!backward) return;
    plain_keys = take(block * padded), queries = take(kQueries * padded), grads = take(kQueries * padded);
    grad_scores = take(kQueries * kPitch), grad_keys = take(block * padded), grad_values = take(block * padded);
  }

  T* take(int64_t count) {
    T* const start = base ? reinterpret_cast<T*>(base + bytes) : nullptr;
    bytes += Scratch::room<T>(count);
    return start;
  }
};

// Calls body(task, workspace) for each task.
template <class T, class Body>
void run_tasks(const Attention<T>& attention, int64_t tasks, bool backward, Scratch scratch, const Body& body) {
  const auto last_size = [](const Array& array) { return array.shape[array.ndim - 1]; };
  const int64_t width = std::max(last_size(attention.key), last_size(attention.value));
  const int64_t each = Workspace<T>(nullptr, attention.keys, width, backward).bytes;
  parallel_tasks(tasks, scratch.workers(each), [&](int64_t task, int worker) {
    body(task, Workspace<T>(scratch.address + worker * each, attention.keys, width, backward));
  });
}

// Fills `out` and `log_sums`, which are the rows of one head from `start` on.
template <class T>
void attend(const Attention<T>& attention, int64_t head, int64_t start, Matrix<T> out, Matrix<T> log_sums,
            const Workspace<T>& work) {
  const auto query = rows_of(matrix_at<const T>(attention.query, head), start, out.rows);
  const auto key = matrix_at<const T>(attention.key, head / attention.group);
  const auto value = matrix_at<const T>(attention.value, head / attention.group);
  const int64_t reach = attention.visible(start + out.rows - 1, 0, key.rows);
  RunningSoftmax<T> softmax[kQueriesPerTask];

  for (int64_t first = 0; first < reach; first += kKeys) {
    const int64_t count = std::min(kKeys, reach - first);
    const RightPanels<T> keys = attention.pack_scaled(rows_of(key, first, count).transposed(), work.keys);
    const RightPanels<T> values = pack_right(rows_of(value, first, count), work.values);
    for (int64_t top = 0; top < out.rows; top += kStrip) {
      const Matrix<T> target = rows_of(out, top, kStrip);
      const int64_t seen = attention.visible(start + top + target.rows - 1, first, count);
      if (!seen) continue;
      const Matrix<T> weights{work.weights, target.rows, seen, kPitch};
      attention.score(head, start + top, first, rows_of(query, top, kStrip), keys, weights);
      // In two loops, so that no row waits for its largest score.
      for (int64_t i = 0; i < target.rows; ++i) {
        const T factor = softmax[top + i].rescale(&weights(i, 0), seen);
        if (first && factor != 1) multiply_row(&target(i, 0), out.cols, factor);
      }
      for (int64_t i = 0; i < target.rows; ++i) {
        T* const row = &weights(i, 0);
        softmax[top + i].absorb(row, seen);
        if (attention.dropout_p) attention.drop(head, start + top + i, first, seen, row, row);
      }
      multiply_panels<T>(left_in_place<T>(weights), values, seen, target, first ? target : Matrix<T>{});
      if (first + seen < attention.visible(start + top + target.rows - 1, 0, key.rows)) continue;
      for (int64_t i = top; i < top + target.rows; ++i) {
        const T sum = softmax[i].sum == 0 ? 1 : softmax[i].sum;
        multiply_row(&out(i, 0), out.cols, 1 / sum);
        log_sums(i, 0) = softmax[i].shift();
        log_sums(i, 1) = std::log(sum);
      }
    }
  }
}

// The dot product of row i of two matrices, of which the second has contiguous rows.
template <class T>
T dot_rows(Matrix<const T> a, Matrix<const T> b, int64_t i) {
  Vec<T> sums = {};
  int64_t j = 0;
  for (; a.col_stride == 1 && j + kLanes<T> <= a.cols; j += kLanes<T>) sums += load(&a(i, j)) * load(&b(i, j));
  T total = sum_lanes<T>(sums);
  for (; j < a.cols; ++j) total += a(i, j) * b(i, j);
  return total;
}

template <class T>
struct AttentionBackward {
  const Attention<T>& attention;
  const Array &grad, &out, &log_sums, &grad_query, &grad_key, &grad_value;

  // The keys from `first` on.
  struct Block {
    int64_t first;
    RightPanels<T> transposed_keys, keys, transposed_values;  // The keys are scaled.
    Matrix<T> grad_key, grad_value;                           // The first is not scaled yet.
  };

  // The queries of one head from `top` on.
  struct Queries {
    int64_t head, top;
    Matrix<const T> query, grad, out, log_sums;
    Matrix<T> grad_query;

    Queries part(int64_t row, int64_t count) const {
      const auto rows = [&](auto matrix) { return rows_of(matrix, row, count); };
      return {head, top + row, rows(query), rows(grad), rows(out), rows(log_sums), rows(grad_query)};
    }
  };

  // Fills all gradients that involve one key head, so that no two tasks add to the same element.
  void operator()(int64_t key_head, const Workspace<T>& work) const {
    const int64_t height = round_up(ceil_div(attention.queries, ceil_div(attention.queries, kQueries)), kStrip);
    for (int64_t first = 0; first < attention.keys; first += kKeys) {
      const auto key = rows_of(matrix_at<const T>(attention.key, key_head), first, kKeys);
      const auto value = rows_of(matrix_at<const T>(attention.value, key_head), first, kKeys);
      const Block block{first,
                        attention.pack_scaled(key.transposed(), work.keys),
                        attention.pack_scaled(key, work.plain_keys),
                        pack_right(value.transposed(), work.values),
                        {work.grad_keys, key.rows, key.cols, key.cols},
                        {work.grad_values, value.rows, value.cols, value.cols}};
      for (const Matrix<T>& sums : {block.grad_key, block.grad_value}) {
        std::fill_n(sums.data, sums.rows * sums.cols, T{0});
      }
      for (int64_t head = key_head * attention.group; head < (key_head + 1) * attention.group; ++head) {
        const auto of = [&](const Array& array) { return matrix_at<T>(array, head); };
        const Queries all{head, 0, of(attention.query), of(grad), of(out), of(log_sums), of(grad_query)};
        for (int64_t top = 0; top < attention.queries; top += height) add_tile(all.part(top, height), block, work);
      }
      multiply_row(block.grad_key.data, key.rows * key.cols, attention.scale);
      copy_matrix<T>(block.grad_key, rows_of(matrix_at<T>(grad_key, key_head), first, kKeys));
      copy_matrix<T>(block.grad_value, rows_of(matrix_at<T>(grad_value, key_head), first, kKeys));
    }
  }

  int64_t visible(const Queries& queries, const Block& block) const {
    return attention.visible(queries.top + queries.query.rows - 1, block.first, block.grad_key.rows);
  }

  void add_tile(const Queries& tile, const Block& block, const Workspace<T>& work) const {
    const int64_t rows = tile.query.rows, seen = visible(tile, block);
    if (!seen) return;
    const RightPanels<T> grads = pack_right(tile.grad, work.grads), queries = pack_right(tile.query, work.queries);
    const Matrix<T> weights{work.weights, rows, seen, kPitch}, slopes{work.grad_scores, rows, seen, kPitch};
    for (int64_t row = 0; row < rows; row += kStrip) {
      add_strip(tile.part(row, kStrip), block, rows_of(weights, row, kStrip), rows_of(slopes, row, kStrip));
    }
    add_transposed(weights, grads, block.grad_value, block.first - tile.top);
    add_transposed(slopes, queries, block.grad_key, block.first - tile.top);
  }

  // Fills in the weights and the gradients of the scores, and adds to the gradient of the queries.
  void add_strip(const Queries& strip, const Block& block, Matrix<T> weights, Matrix<T> slopes) const {
    const int64_t rows = weights.rows, seen = visible(strip, block), padded = round_up(seen, kLanes<T>);
    for (int64_t i = 0; padded < weights.cols && i < rows; ++i) {
      for (const Matrix<T>& hidden : {weights, slopes}) std::fill_n(&hidden(i, padded), weights.cols - padded, T{0});
    }
    if (!seen) return;
    attention.score(strip.head, strip.top, block.first, strip.query, block.transposed_keys,
                    weights.block(0, 0, rows, seen));
    multiply_panels<T>(left_in_place(strip.grad), block.transposed_values, strip.grad.cols,
                       {slopes.data, rows, padded, kPitch}, {});
    T means[kStrip];  // Of the weights' gradients, under the weights.
    for (int64_t i = 0; i < rows; ++i) means[i] = dot_rows(strip.grad, strip.out, i);
    for (int64_t i = 0; i < rows; ++i) {
      T *const weight = &weights(i, 0), *const slope = &slopes(i, 0);
      const T largest = strip.log_sums(i, 0), log_sum = strip.log_sums(i, 1), mean = means[i];
      const auto fill = [&](auto factor_at) {
        for (int64_t j = 0; j < seen; j += kLanes<T>) {
          const Vec<T> undropped = exp_below_peak(load(weight + j) - largest - log_sum);
          const Vec<T> kept = undropped * factor_at(j);
          store(weight + j, kept);
          store(slope + j, kept * load(slope + j) - undropped * mean);
        }
      };
      if (attention.dropout_p) {
        T factors[kKeys];
        std::fill_n(factors, padded, T{1});
        attention.drop(strip.head, strip.top + i, block.first, padded, factors, factors);
        fill([&](int64_t j) { return load(factors + j); });
      } else {
        fill([](int64_t) { return T{1}; });
      }
    }
    multiply_panels<T>(left_in_place<T>(slopes), block.keys, seen, strip.grad_query,
                       block.first ? strip.grad_query : Matrix<T>{});
  }

  // sums += the transpose of `tile` times `right`. Under a causal mask, column j is zero above the row `edge` + j.
  void add_transposed(Matrix<const T> tile, RightPanels<T> right, Matrix<T> sums, int64_t edge) const {
    const int64_t width = attention.causal ? kStrip : tile.cols;
    for (int64_t col = 0; col < tile.cols; col += width) {
      const int64_t row = attention.causal ? std::max<int64_t>(edge + col, 0) : 0;
      const Matrix<const T> left = tile.block(row, col, tile.rows, width).transposed();
      const Matrix<T> target = rows_of(sums, col, left.rows);
      multiply_panels<T>(left_in_place(left), right.from(row, 0), left.cols, target, target);
    }
  }
};

void attention(bool causal, double scale, double dropout_p, const Array& query, const Array& key, const Array& value,
               const Array& mask, uint64_t seed, const Array& out, const Array& log_sums, Scratch scratch) {
  with_float_type(query.dtype, [&]<class T>(T) {
    const Attention<T> attention{query, key, value, mask, causal, static_cast<T>(scale), dropout_p, seed};
    const int64_t heads = batch_count(query), height = queries_per_task(heads);
    const int64_t blocks = ceil_div(attention.queries, height);
    run_tasks(attention, heads * blocks, false, scratch, [&](int64_t task, const Workspace<T>& work) {
      const int64_t head = task / blocks, start = task % blocks * height;
      attend(attention, head, start, rows_of(matrix_at<T>(out, head), start, height),
             rows_of(matrix_at<T>(log_sums, head), start, height), work);
    });
  });
}
RUSHLIGHT_KERNEL(attention);

void attention_backward(bool causal, double scale, double dropout_p, const Array& grad, const Array& query,
                        const Array& key, const Array& value, const Array& mask, uint64_t seed, const Array& out,
                        const Array& log_sums, const Array& grad_query, const Array& grad_key, const Array& grad_value,
                        Scratch scratch) {
  with_float_type(query.dtype, [&]<class T>(T) {
    const Attention<T> attention{query, key, value, mask, causal, static_cast<T>(scale), dropout_p, seed};
    run_tasks(attention, batch_count(key), true, scratch,
              AttentionBackward<T>{attention, grad, out, log_sums, grad_query, grad_key, grad_value});
  });
}
RUSHLIGHT_KERNEL(attention_backward);

// `width` is the larger of the last sizes of key and value.
int64_t attention_scratch(int64_t heads, int64_t queries, int64_t keys, int64_t width, bool backward, bool is_double) {
  const int64_t tasks = backward ? heads : heads * ceil_div(queries, queries_per_task(heads));
  return std::min<int64_t>(tasks, thread_count()) * (is_double
                                                         ? Workspace<double>(nullptr, keys, width, backward).bytes
                                                         : Workspace<float>(nullptr, keys, width, backward).bytes);
}
RUSHLIGHT_KERNEL(attention_scratch);

}  // namespace
}  // namespace rushlight
