// The "attention" composite:
//
//   (q[B,H,Tq,D], k[B,Hk,Tk,D], v[B,Hk,Tk,Dv], mask[B,H,Tq,Tk] if masked, key if dropout > 0)
//   [causal, dropout, masked, scale] -> [B,H,Tq,Dv]
#include <gradatim/ops.h>

#include <cmath>

#include "tensor/composite.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"
#include "tensor/random.h"
#include "tensor/reductions.h"

namespace gradatim {

using namespace detail;

namespace {

// x[B,H,Tq,_] times y[B,Hk,Tk,_]. The query heads of a group become more rows for their key head.
Tensor grouped_product(const Tensor& x, const Tensor& y, std::string spec) {
  const std::int64_t group = x.size(1) / y.size(1);
  const Tensor rows = reshaped(x, {x.size(0), y.size(1), group * x.size(2), x.size(3)});
  const Tensor product = contract(rows, y, std::move(spec));
  return reshaped(product, with_extent(x.shape(), 3, product.size(3)));
}

// A softmax that gives zeros where every score is minus infinity.
Tensor attention_weights(const Tensor& scores) {
  const Tensor weights = exp(scores - exp_shift(scores, 3));
  const Tensor total = sum(weights, 3, /*keep_dims=*/true);
  return weights / where(total == 0, 1, total);
}

struct Attention {
  bool causal;
  double dropout;
  bool masked;
  double scale;

  std::vector<Tensor> operator()(const std::vector<Tensor>& operands) const {
    Tensor scores = grouped_product(operands[0], operands[1], "bhqd,bhkd->bhqk") * scale;
    if (masked) {
      const Tensor& mask = operands[3];
      scores = mask.dtype() == DType::boolean ? where(mask, scores, -HUGE_VAL) : scores + mask;
    }
    if (causal) {
      const Tensor last_seen = iota(scores.shape(), 2) + (scores.size(3) - scores.size(2));
      scores = where(iota(scores.shape(), 3) <= last_seen, scores, -HUGE_VAL);
    }
    Tensor weights = attention_weights(scores);
    if (dropout > 0) weights = drop(weights, dropout, operands.back());
    return {grouped_product(weights, operands[2], "bhqk,bhkd->bhqd")};
  }
};

// Checks the shapes, and returns the one that the axes before the heads broadcast to.
Shape checked_batch(const Tensor& query, const Tensor& key, const Tensor& value) {
  const auto refuse = [&](std::string_view rule) {
    reject("queries {}, keys {} and values {} do not fit: {}", describe(query), describe(key),
           describe(value), rule);
  };
  if (query.rank() < 3 || key.rank() < 3 || value.rank() < 3) {
    refuse("each must be shaped [..., heads, length, width]");
  }
  if (query.size(-1) != key.size(-1)) refuse("queries and keys must have the same width");
  if (key.size(-3) != value.size(-3) || key.size(-2) != value.size(-2)) {
    refuse("keys and values must have the same heads and length");
  }
  if (key.size(-3) == 0 || query.size(-3) % key.size(-3) != 0) {
    refuse("the number of query heads must be a multiple of the number of key heads");
  }
  std::optional<Shape> batch = broadcast_shapes(leading(query.shape(), 3), leading(key.shape(), 3));
  if (batch) batch = broadcast_shapes(*batch, leading(value.shape(), 3));
  if (!batch) refuse("their leading axes must broadcast");
  return batch.value_or(Shape{});
}

}  // namespace

Tensor attention(const Input& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  const Call call("attention", query.site);
  const Shape batch = checked_batch(query, key, value);
  check_probability(options.dropout);
  const DType dtype = promote(query.dtype(), promote(key.dtype(), value.dtype()));
  const auto with_one_batch_axis = [&](const Tensor& x, const Shape& rest) {
    return reshaped(expanded(x, joined(batch, rest)), joined({numel(batch)}, rest));
  };

  std::vector<Tensor> operands = {query, key, value};
  for (Tensor& x : operands) {
    const Shape rest(x.shape().end() - 3, x.shape().end());
    x = with_one_batch_axis(converted(widened_floating(x), compute_dtype(dtype)), rest);
  }
  if (Tensor mask = options.mask; mask.defined()) {
    if (is_floating(mask.dtype())) {
      mask = converted(mask, compute_dtype(dtype));
    } else if (mask.dtype() != DType::boolean) {
      reject("the mask is {}, but must be bool or floating-point; compare it with 0",
             describe(mask));
    }
    operands.push_back(with_one_batch_axis(mask, {query.size(-3), query.size(-2), key.size(-2)}));
  }
  if (options.dropout > 0) operands.push_back(next_key());

  const auto width = static_cast<double>(std::max<std::int64_t>(query.size(-1), 1));
  const Attention body{options.causal, options.dropout, options.mask.defined(),
                       options.scale.value_or(1 / std::sqrt(width))};
  ir::Attributes attributes = {{"causal", std::int64_t{body.causal}},
                               {"dropout", body.dropout},
                               {"masked", std::int64_t{body.masked}},
                               {"name", "attention"},
                               {"scale", body.scale}};
  const Tensor result = record_composite(std::move(operands), std::move(attributes), body)[0];
  const Shape shape = joined(batch, {query.size(-3), query.size(-2), value.size(-1)});
  return converted(reshaped(result, shape), dtype);
}

}  // namespace gradatim
