// The "attention" composite. ir/attention.h lists its operands.
#include "tensor/attention.h"

#include <gradatim/ops.h>

#include <cmath>

#include "base/dtype.h"
#include "ir/attention.h"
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
  const Tensor weights = exp_weights(scores - exp_shift(scores, 3));
  const Tensor total = sum(weights, 3, /*keep_dims=*/true);
  return weights / where(total == 0, 1, total);
}

Tensor masked_scores(const ir::Attention& settings, const std::vector<Tensor>& operands) {
  Tensor scores = grouped_product(operands[0], operands[1], "bhqd,bhkd->bhqk") * settings.scale;
  if (settings.masked) {
    const Tensor& mask = operands[ir::Attention::kMaskOperand];
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -HUGE_VAL) : scores + mask;
  }
  if (settings.packed) {
    const Tensor& documents = operands[settings.documents_operand()];
    scores = where(transpose(documents, 2, 3) == documents, scores, -HUGE_VAL);
  }
  if (settings.causal) {
    const Tensor last_seen = iota(scores.shape(), 2) + (scores.size(3) - scores.size(2));
    const Tensor position = iota(scores.shape(), 3);
    Tensor is_seen = position <= last_seen;
    if (settings.window > 0) is_seen = is_seen & (position > last_seen - settings.window);
    scores = where(is_seen, scores, -HUGE_VAL);
  }
  return scores;
}

// Gives 0 for a window that hides no key.
std::int64_t checked_window(const AttentionOptions& options, std::int64_t keys) {
  if (!options.window) return 0;
  if (*options.window < 1) reject("the window is {}, but must be at least 1", *options.window);
  if (!options.causal) reject("a window needs causal attention; set `causal` too");
  return *options.window < keys ? *options.window : 0;
}

// Gives them as i64[..., 1, 1, length].
Tensor checked_documents(const Tensor& documents, const Shape& batch, std::int64_t queries,
                         std::int64_t keys) {
  if (queries != keys) {
    reject("documents need as many queries as keys, but there are {} and {}; use a mask", queries,
           keys);
  }
  const Shape tokens = joined(batch, {keys});
  const bool is_integer = !is_floating(documents.dtype()) && documents.dtype() != DType::boolean;
  if (!is_integer || documents.rank() == 0 || !broadcasts_to(documents.shape(), tokens)) {
    reject("the documents are {}, but must be integers that broadcast to {}", describe(documents),
           to_string(tokens));
  }
  return reshaped(converted(documents, DType::i64),
                  joined(leading(documents.shape(), 1), {1, 1, documents.size(-1)}));
}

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

std::vector<Tensor> detail::attend(const ir::Attention& settings,
                                   const std::vector<Tensor>& operands) {
  Tensor weights = attention_weights(masked_scores(settings, operands));
  if (settings.dropout > 0) weights = drop(weights, settings.dropout, operands.back());
  return {grouped_product(weights, operands[2], "bhqk,bhkd->bhqd")};
}

std::vector<Tensor> detail::attention_statistics(const ir::Attention& settings,
                                                 const std::vector<Tensor>& operands) {
  const Tensor scores = masked_scores(settings, operands);
  const Tensor shift = exp_shift(scores, 3);
  const Tensor total = sum(exp_weights(scores - shift), 3, /*keep_dims=*/true);
  return {shift, where(total == 0, 0, 1 / total)};
}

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
  if (options.documents.defined()) {
    operands.push_back(with_one_batch_axis(
        checked_documents(options.documents, batch, query.size(-2), key.size(-2)),
        {query.size(-3), 1, key.size(-2)}));
  }
  const auto width = static_cast<double>(std::max<std::int64_t>(query.size(-1), 1));
  const ir::Attention settings{.causal = options.causal,
                               .window = checked_window(options, key.size(-2)),
                               .masked = options.mask.defined(),
                               .packed = options.documents.defined(),
                               .dropout = options.dropout,
                               .scale = options.scale.value_or(1 / std::sqrt(width)),
                               .half = is_half(dtype) ? std::optional(dtype) : std::nullopt};
  if (options.dropout > 0) operands.push_back(next_key());

  const Tensor result = record_composite(std::move(operands), settings.attributes("attention"),
                                         std::bind_front(attend, settings))[0];
  const Shape shape = joined(batch, {query.size(-3), query.size(-2), value.size(-1)});
  return converted(reshaped(result, shape), dtype);
}

}  // namespace gradatim
