#include "backends/cuda/passes/attention_bodies.h"

#include <gradatim/ops.h>

#include <algorithm>
#include <cmath>

#include "tensor/primitives.h"
#include "tensor/reductions.h"

namespace gradatim::cuda {
namespace {

using namespace detail;

// A chunk's keys begin and end at multiples of this, so that its rows of scores stay aligned.
constexpr std::int64_t kKeyMultiple = 8;

struct Span {
  std::int64_t begin, end;
  std::int64_t size() const { return end - begin; }
};

Tensor part_of(const Tensor& x, int axis, Span span) {
  return span.size() == x.size(axis) ? x : strided(x, axis, span.begin, span.size());
}

// With zeros around it on this axis, up to `extent`.
Tensor placed_at(const Tensor& x, int axis, std::int64_t begin, std::int64_t extent) {
  return x.size(axis) == extent ? x : pad(x, axis, begin, extent - begin - x.size(axis));
}

Tensor joined_along(int axis, const std::vector<Tensor>& parts) {
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

// x[B,H,T,_] as one matrix for each key head. The query heads of a group become more rows.
Tensor by_key_head(const Tensor& x, std::int64_t key_heads) {
  return reshaped(x, {x.size(0) * key_heads, x.size(1) / key_heads * x.size(2), x.size(3)});
}

// Some queries, with the keys that they can see. A tensor that is called a matrix here has been
// through `by_key_head`.
class QueryChunk {
 public:
  // The matrices are those of all the keys and values.
  QueryChunk(const ir::Attention& settings, const std::vector<Tensor>& operands, Span queries,
             const Tensor& key_matrix, const Tensor& value_matrix)
      : settings_(settings),
        operands_(operands),
        all_scores_(with_extent(operands[0].shape(), 3, operands[1].size(2))),
        queries_(queries),
        keys_(visible_keys()),
        shape_{all_scores_[0], all_scores_[1], queries_.size(), keys_.size()},
        query_(own_matrix(operands[0])),
        key_(part_of(key_matrix, 1, keys_)),
        value_(part_of(value_matrix, 1, keys_)) {}

  Span keys() const { return keys_; }
  // The chunk's matrices. The last is that of its rows of x[B,H,Tq,_].
  const Tensor& query() const { return query_; }
  const Tensor& key() const { return key_; }
  const Tensor& value() const { return value_; }
  Tensor own_matrix(const Tensor& x) const { return as_matrix(own_rows(x)); }

  // [B,H,queries,keys] from a matrix of each.
  Tensor pairwise(const Tensor& queries, const Tensor& keys) const {
    return reshaped(contract(queries, keys, "bqd,bkd->bqk"), shape_);
  }

  // [B,H,queries,_] from weights[B,H,queries,keys] and a matrix of the keys.
  Tensor sum_over_keys(const Tensor& weights, const Tensor& keys) const {
    return reshaped(contract(as_matrix(weights), keys, "bqk,bkd->bqd"),
                    with_extent(shape_, 3, keys.size(2)));
  }

  // A matrix of the keys, from such weights and a matrix of the queries.
  Tensor sum_over_queries(const Tensor& weights, const Tensor& queries) const {
    return contract(as_matrix(weights), queries, "bqk,bqd->bkd");
  }

  // Scaled, and minus infinity where a query does not see a key.
  Tensor scores() const {
    Tensor scores = pairwise(query_, key_) * settings_.scale;
    const auto keep = [&](const Tensor& is_seen) { scores = where(is_seen, scores, -HUGE_VAL); };
    if (settings_.masked) {
      const Tensor mask = part_of(own_rows(operands_[ir::Attention::kMaskOperand]), 3, keys_);
      scores = mask.dtype() == DType::boolean ? where(mask, scores, -HUGE_VAL) : scores + mask;
    }
    if (settings_.packed) {
      const Tensor& documents = operands_[settings_.documents_operand()];
      keep(own_rows(transpose(documents, 2, 3)) == part_of(documents, 3, keys_));
    }
    if (settings_.causal) {
      // How far each key lies behind the query's own position.
      const Tensor distance =
          iota(shape_, 2) - iota(shape_, 3) + (position_of(queries_.begin) - keys_.begin);
      keep(distance >= 0);
      if (settings_.window > 0) keep(distance < settings_.window);
    }
    return scores;
  }

  // Which weights dropout keeps: the same as in one draw for all the scores. Undefined if all.
  Tensor kept() const {
    if (settings_.dropout == 0) return {};
    const Strides strides = contiguous_strides(all_scores_);
    Tensor index = iota(shape_, 3) + (queries_.begin * strides[2] + keys_.begin);
    for (int axis = 0; axis < 3; ++axis) index = index + iota(shape_, axis) * strides[axis];
    return record(ir::OpKind::random, {operands_[settings_.key_operand()], index},
                  {{"dtype", DType::f32}, {"shape", shape_}}) >= settings_.dropout;
  }

  Tensor dropped(const Tensor& x, const Tensor& kept) const {
    const double rate = settings_.dropout;
    return kept.defined() ? where(kept, x * (rate < 1 ? 1 / (1 - rate) : 0), 0) : x;
  }

  // As the operand of a product.
  Tensor rounded(const Tensor& x) const { return converted(x, query_.dtype()); }

 private:
  // Of a causal query, among the keys.
  std::int64_t position_of(std::int64_t query) const {
    return query + all_scores_[3] - all_scores_[2];
  }

  // Never none, so that queries that see no key need no case of their own.
  Span visible_keys() const {
    Span keys{0, all_scores_[3]};
    if (settings_.causal) {
      const std::int64_t end = std::max<std::int64_t>(position_of(queries_.end), 1);
      keys.end = std::min(keys.end, round_up(end, kKeyMultiple));
    }
    if (settings_.window > 0) {
      const std::int64_t first = position_of(queries_.begin) - settings_.window + 1;
      keys.begin = std::max<std::int64_t>(first, 0) / kKeyMultiple * kKeyMultiple;
    }
    return keys;
  }

  Tensor own_rows(const Tensor& x) const { return part_of(x, 2, queries_); }
  Tensor as_matrix(const Tensor& x) const { return by_key_head(x, operands_[1].size(1)); }

  const ir::Attention& settings_;
  const std::vector<Tensor>& operands_;
  Shape all_scores_;
  Span queries_;
  Span keys_;
  Shape shape_;
  Tensor query_, key_, value_;
};

std::vector<QueryChunk> chunks_of(const ir::Attention& settings, std::int64_t rows,
                                  const std::vector<Tensor>& operands) {
  // If the layout needs a copy for this, the chunks share it.
  const Tensor key = by_key_head(operands[1], operands[1].size(1));
  const Tensor value = by_key_head(operands[2], operands[2].size(1));
  std::vector<QueryChunk> chunks;
  const std::int64_t queries = operands[0].size(2);
  for (std::int64_t begin = 0; begin < queries; begin += rows)
    chunks.emplace_back(settings, operands, Span{begin, std::min(begin + rows, queries)}, key,
                        value);
  return chunks;
}

QueryChunk one_chunk(const ir::Attention& settings, const std::vector<Tensor>& operands) {
  return chunks_of(settings, operands[0].size(2), operands).front();
}

// Gives zeros where every score is minus infinity.
Tensor softmax_or_zeros(const Tensor& scores) {
  const Tensor most = amax(scores, 3, /*keep_dims=*/true);
  const Tensor powers = exp_weights(scores - where(isfinite(most), most, 0));
  const Tensor total = sum(powers, 3, /*keep_dims=*/true);
  return powers * where(total == 0, 0, 1 / total);
}

// The gradient of the keys or values, as the sum of a matrix from each chunk. A term is added as
// soon as it is made, so that they are never all held.
class KeyGradient {
 public:
  // The spans must overlap or touch, and neither of their ends may move back.
  void add(const Tensor& term, Span keys) {
    if (!open_.defined()) {
      if (keys.begin > 0)
        closed_.push_back(zeros(with_extent(term.shape(), 1, keys.begin), term.dtype()));
      open_ = term;
    } else {
      const std::int64_t passed = keys.begin - begin_;
      // Adding zero makes a copy. A view would keep the whole of the old sum alive.
      if (passed > 0) closed_.push_back(part_of(open_, 1, {0, passed}) + 0);
      open_ = placed_at(part_of(open_, 1, {passed, open_.size(1)}), 1, 0, keys.size()) + term;
    }
    begin_ = keys.begin;
  }

  Tensor finish(const Shape& shape) && {
    closed_.push_back(open_);
    return reshaped(joined_along(1, closed_), shape);
  }

 private:
  // For the keys that no later chunk sees, and for those from `begin_` on.
  std::vector<Tensor> closed_;
  Tensor open_;
  std::int64_t begin_ = 0;
};

}  // namespace

std::vector<Tensor> chunked_attention(const ir::Attention& settings, std::int64_t rows,
                                      const std::vector<Tensor>& operands) {
  std::vector<Tensor> outputs;
  for (const QueryChunk& chunk : chunks_of(settings, rows, operands)) {
    const Tensor weights = softmax_or_zeros(chunk.scores());
    outputs.push_back(
        chunk.sum_over_keys(chunk.rounded(chunk.dropped(weights, chunk.kept())), chunk.value()));
  }
  return {joined_along(2, outputs)};
}

// A saved log-sum-exp would not do here: a mask of -1e30 on a whole row leaves it no digits.
std::vector<Tensor> chunked_attention_gradient(const ir::Attention& settings, std::int64_t rows,
                                               const ir::Integers& wanted,
                                               const std::vector<Tensor>& operands) {
  const Tensor &key = operands[1], &value = operands[2];
  std::vector<Tensor> d_query;
  std::vector<Tensor> d_mask;
  KeyGradient d_key;
  KeyGradient d_value;
  for (const QueryChunk& chunk : chunks_of(settings, rows, operands)) {
    const Tensor cotangent = chunk.own_matrix(operands.back());
    // All the pointwise ops come between the products, so that they fuse.
    const Tensor d_dropped = chunk.pairwise(cotangent, chunk.value());
    const Tensor weights = softmax_or_zeros(chunk.scores());
    const Tensor kept = chunk.kept();
    const Tensor dropped = chunk.rounded(chunk.dropped(weights, kept));
    const Tensor d_weights = chunk.dropped(d_dropped, kept);
    const Tensor mean = sum(weights * d_weights, 3, /*keep_dims=*/true);
    const Tensor d_scores = weights * (d_weights - mean);
    const Tensor d_products = chunk.rounded(d_scores * settings.scale);

    d_mask.push_back(placed_at(d_scores, 3, chunk.keys().begin, key.size(2)));
    d_query.push_back(chunk.sum_over_keys(d_products, chunk.key()));
    d_key.add(chunk.sum_over_queries(d_products, chunk.query()), chunk.keys());
    d_value.add(chunk.sum_over_queries(dropped, cotangent), chunk.keys());
  }

  // What is not wanted stays out of the body.
  const std::array all = {joined_along(2, d_query), std::move(d_key).finish(key.shape()),
                          std::move(d_value).finish(value.shape()), joined_along(2, d_mask)};
  std::vector<Tensor> gradients;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != 0) gradients.push_back(all.at(i));
  }
  return gradients;
}

std::vector<Tensor> attention_forward(const ir::Attention& settings,
                                      const std::vector<Tensor>& operands) {
  const QueryChunk all = one_chunk(settings, operands);
  const Tensor scores = all.scores();
  const Tensor log_sum_exp = logsumexp(scores, 3, /*keep_dims=*/true);
  const Tensor weights = all.rounded(exp_weights(scores - log_sum_exp));
  return {all.rounded(all.sum_over_keys(weights, all.value())), log_sum_exp};
}

std::vector<Tensor> attention_backward(const ir::Attention& settings,
                                       const std::vector<Tensor>& operands) {
  const Tensor &output = operands[3], &log_sum_exp = operands[4], &cotangent = operands[5];
  const QueryChunk all = one_chunk(settings, operands);
  const Tensor weights = exp_weights(all.scores() - log_sum_exp);
  const Tensor mean = sum(converted(output, DType::f32) * converted(cotangent, DType::f32), 3,
                          /*keep_dims=*/true);
  const Tensor d_output = all.own_matrix(cotangent);
  const Tensor d_products =
      all.rounded(weights * (all.pairwise(d_output, all.value()) - mean) * settings.scale);
  const auto shaped_like = [&](const Tensor& x, const Tensor& matrix) {
    return all.rounded(reshaped(placed_at(matrix, 1, all.keys().begin, x.size(2)), x.shape()));
  };
  return {all.rounded(all.sum_over_keys(d_products, all.key())),
          shaped_like(operands[1], all.sum_over_queries(d_products, all.query())),
          shaped_like(operands[2], all.sum_over_queries(all.rounded(weights), d_output))};
}

}  // namespace gradatim::cuda
