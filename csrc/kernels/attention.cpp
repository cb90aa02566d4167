// Scaled dot-product attention, one tile of scores at a time (Dao et al., 2022).
//
// Query, key and value share their leading dimensions, except that several consecutive query heads may use one key
// head. The last dimension of every result is contiguous. `log_sums` holds each row's log-sum-exp in two parts, the
// largest score and the rest, because a huge additive mask would absorb the second.
#include <cmath>

#include "kernels/batch.h"
#include "kernels/bind.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "kernels/philox.h"
#include "kernels/vector_math.h"

namespace rushlight {
namespace {

constexpr int64_t kQueries = 8 * kTileRows, kKeys = 256;  // A tile of scores.
constexpr int64_t kPitch = kKeys + 16;                    // Its columns would share cache sets if this were kKeys.
constexpr int64_t kQueriesPerTask = 8 * kQueries;         // Each task packs the keys anew.

int64_t queries_per_task(int64_t heads) { return heads < 8 ? kQueriesPerTask / 4 : kQueriesPerTask; }

template <class T>
Matrix<T> rows_of(Matrix<T> matrix, int64_t first, int64_t count) {
  return matrix.block(first, 0, count, matrix.cols);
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

  // How many of `count` keys from `first` on the query `row` can see.
  int64_t visible(int64_t row, int64_t first, int64_t count) const {
    return causal ? std::clamp<int64_t>(row + 1 - first, 0, count) : count;
  }

  // Fills `tile` with the scaled and masked scores of the queries from `top` on and the keys from `first` on. Rows are
  // filled up to whole vectors with the score of a hidden key.
  void score(int64_t head, int64_t top, int64_t first, RightPanels<T> packed_keys, Matrix<T> tile) const {
    const Matrix<const T> q = rows_of(matrix_at<const T>(query, head), top, tile.rows);
    const int64_t padded = round_up(tile.cols, kLanes<T>);
    multiply_panels<T>(left_in_place(q), packed_keys, q.cols, {tile.data, tile.rows, padded, kPitch}, {});
    for (int64_t i = 0; i < tile.rows; ++i) {
      T* const row = &tile(i, 0);
      const int64_t seen = visible(top + i, first, tile.cols);
      if (!mask) {
        for (int64_t j = 0; j < seen; j += kLanes<T>) store(row + j, load(row + j) * scale);
      } else if (mask.dtype == DType::Bool) {
        add_mask<uint8_t>(head, top + i, first, seen, row, [](uint8_t keep) { return keep ? T{0} : -kInfinity<T>; });
      } else {
        add_mask<T>(head, top + i, first, seen, row, [](T bias) { return bias; });
      }
      std::fill(row + seen, row + padded, -kInfinity<T>);
    }
  }

  template <class Element, class Bias>
  void add_mask(int64_t head, int64_t row, int64_t first, int64_t count, T* __restrict scores, Bias bias) const {
    const auto given = matrix_at<const Element>(mask, query, head, queries, keys).block(row, first, 1, count);
    const T factor = scale;
    for (int64_t j = 0; j < count; ++j) scores[j] = scores[j] * factor + bias(given(0, j));
  }

  // The mask is the one that dropout would give the whole array of weights.
  void drop(int64_t head, int64_t row, int64_t first, int64_t count, const T* from, T* to) const {
    Dropout<T>(seed, dropout_p).apply((head * queries + row) * keys + first, count, from, to);
  }
};

template <class T>
void multiply_row(T* row, int64_t count, T factor) {
  for (int64_t j = 0; j < count; ++j) row[j] *= factor;
}

// The softmax of one row, over keys that arrive in blocks.
template <class T>
struct RunningSoftmax {
  T largest = -kInfinity<T>, sum = 0;

  T shift() const { return largest == -kInfinity<T> ? 0 : largest; }  // A hidden row gets weights of 0, not NaN.

  // Turns scores into weights, not yet normalised. Returns the factor that brings the earlier ones to their scale.
  T absorb(T* scores, int64_t count) {
    const T before = largest;
    Vec<T> best = splat(largest), total = {};
    for (int64_t j = 0; j < count; j += kLanes<T>) best = max(load(scores + j), best);
    largest = max_lanes(best);
    const T offset = shift();
    for (int64_t j = 0; j < count; j += kLanes<T>) {
      const Vec<T> weights = exp(load(scores + j) - offset);
      store(scores + j, weights);
      total += weights;
    }
    const T factor = before == -kInfinity<T> ? 0 : std::exp(before - offset);
    sum = sum * factor + sum_lanes<T>(total);
    return factor;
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
    keys = take(block * padded), values = take(block * padded), weights = take(kQueries * kPitch);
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
  const auto key = matrix_at<const T>(attention.key, head / attention.group);
  const auto value = matrix_at<const T>(attention.value, head / attention.group);
  const int64_t reach = attention.visible(start + out.rows - 1, 0, key.rows);
  RunningSoftmax<T> softmax[kQueriesPerTask];

  for (int64_t first = 0; first < reach; first += kKeys) {
    const int64_t count = std::min(kKeys, reach - first);
    const RightPanels<T> keys = pack_right(rows_of(key, first, count).transposed(), work.keys);
    const RightPanels<T> values = pack_right(rows_of(value, first, count), work.values);
    for (int64_t top = 0; top < out.rows; top += kQueries) {
      const Matrix<T> target = rows_of(out, top, kQueries);
      const int64_t seen = attention.visible(start + top + target.rows - 1, first, count);
      if (!seen) continue;
      const Matrix<T> weights{work.weights, target.rows, seen, kPitch};
      attention.score(head, start + top, first, keys, weights);
      for (int64_t i = 0; i < target.rows; ++i) {
        T* const row = &weights(i, 0);
        const T factor = softmax[top + i].absorb(row, seen);
        if (first) multiply_row(&target(i, 0), out.cols, factor);
        if (attention.dropout_p) attention.drop(head, start + top + i, first, seen, row, row);
      }
      multiply_panels<T>(left_in_place<T>(weights), values, seen, target, first ? target : Matrix<T>{});
    }
  }

  for (int64_t i = 0; i < out.rows; ++i) {
    const T sum = softmax[i].sum == 0 ? 1 : softmax[i].sum;
    multiply_row(&out(i, 0), out.cols, 1 / sum);
    log_sums(i, 0) = softmax[i].shift();
    log_sums(i, 1) = std::log(sum);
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

  // Fills all gradients that involve one key head, so that no two tasks add to the same element.
  void operator()(int64_t key_head, const Workspace<T>& work) const {
    for (int64_t first = 0; first < attention.keys; first += kKeys) {
      const auto key = rows_of(matrix_at<const T>(attention.key, key_head), first, kKeys);
      const auto value = rows_of(matrix_at<const T>(attention.value, key_head), first, kKeys);
      const Block block{first,
                        pack_right(key.transposed(), work.keys),
                        pack_right(key, work.plain_keys),
                        pack_right(value.transposed(), work.values),
                        {work.grad_keys, key.rows, key.cols, key.cols},
                        {work.grad_values, value.rows, value.cols, value.cols}};
      for (const Matrix<T>& sums : {block.grad_key, block.grad_value})
        std::fill_n(sums.data, sums.rows * sums.cols, T{0});
      for (int64_t head = key_head * attention.group; head < (key_head + 1) * attention.group; ++head) {
        for (int64_t top = 0; top < attention.queries; top += kQueries) add_tile(head, top, block, work);
      }
      for (int64_t j = 0; j < key.rows; ++j) {
        std::copy_n(&block.grad_key(j, 0), key.cols, &matrix_at<T>(grad_key, key_head)(first + j, 0));
        std::copy_n(&block.grad_value(j, 0), value.cols, &matrix_at<T>(grad_value, key_head)(first + j, 0));
      }
    }
  }

  // The keys from `first` on.
  struct Block {
    int64_t first;
    RightPanels<T> transposed_keys, keys, transposed_values;
    Matrix<T> grad_key, grad_value;
  };

  void add_tile(int64_t head, int64_t top, const Block& block, const Workspace<T>& work) const {
    const auto strip = [&](const Array& array) { return rows_of(matrix_at<const T>(array, head), top, kQueries); };
    const Matrix<const T> query = strip(attention.query), incoming = strip(grad), result = strip(out),
                          sums = strip(log_sums);
    const int64_t rows = query.rows, seen = attention.visible(top + rows - 1, block.first, block.grad_key.rows);
    if (!seen) return;
    const Matrix<T> weights{work.weights, rows, seen, kPitch};
    const Matrix<T> grad_scores{work.grad_scores, rows, round_up(seen, kLanes<T>), kPitch};
    attention.score(head, top, block.first, block.transposed_keys, weights);
    multiply_panels<T>(left_in_place(incoming), block.transposed_values, incoming.cols, grad_scores, {});

    for (int64_t i = 0; i < rows; ++i) {
      T *const kept = &weights(i, 0), *const slopes = &grad_scores(i, 0);
      const T largest = sums(i, 0), log_sum = sums(i, 1), scale = attention.scale;
      const T mean = dot_rows(incoming, result, i);  // Of the weights' gradients, under the weights.
      T undropped[kKeys];
      T* const all = attention.dropout_p ? undropped : kept;
      for (int64_t j = 0; j < seen; j += kLanes<T>) store(all + j, exp(load(kept + j) - largest - log_sum));
      if (attention.dropout_p) attention.drop(head, top + i, block.first, grad_scores.cols, all, kept);
      for (int64_t j = 0; j < seen; j += kLanes<T>) {
        store(slopes + j, (load(kept + j) * load(slopes + j) - load(all + j) * mean) * scale);
      }
    }

    const Matrix<T> to_query = rows_of(matrix_at<T>(grad_query, head), top, kQueries);
    const Matrix<T> to_key = rows_of(block.grad_key, 0, seen), to_value = rows_of(block.grad_value, 0, seen);
    multiply_panels<T>(left_in_place<T>(weights.transposed()), pack_right(incoming, work.grads), rows, to_value,
                       to_value);
    multiply_panels<T>(left_in_place<T>(grad_scores.transposed()), pack_right(query, work.queries), rows, to_key,
                       to_key);
    multiply_panels<T>(left_in_place<T>(grad_scores), block.keys, seen, to_query, block.first ? to_query : Matrix<T>{});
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
