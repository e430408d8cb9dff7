#include <cmath>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

Tensor optional(const Tensors& x, std::size_t i) { return i < x.size() ? x[i] : Tensor(); }

// ---- Norms, of (x, weight, bias), where the last two may be missing.

Reals normalize(const Arrays& x, bool centre, double eps) {
  Reals y = reals(x[0]);
  const std::int64_t width = x[0].type.shape.back();
  for (std::int64_t start = 0; start < std::ssize(y); start += width) {
    const std::span row(&y[start], width);
    double mean = 0;
    double variance = 0;
    for (const double value : row) mean += centre ? value / width : 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / width;
    for (std::int64_t i = 0; i < width; ++i) {
      row[i] = (row[i] - mean) / std::sqrt(variance + eps);
      if (x.size() > 1) row[i] *= x[1].real(i);
      if (x.size() > 2) row[i] += x[2].real(i);
    }
  }
  return y;
}

// ---- Attention, of (query, key, value, mask), where the last may be missing.

// The weight of each key for one query, which is row `row` of all.
Reals attention_weights(const Arrays& x, const AttentionOptions& options, const Reals& mask,
                        std::int64_t row, std::int64_t first_key) {
  const std::int64_t width = x[0].type.shape.back();
  const std::int64_t queries = x[0].type.shape.end()[-2];
  const std::int64_t keys = x[1].type.shape.end()[-2];
  Reals weights(keys);
  double sum = 0;
  for (std::int64_t k = 0; k < keys; ++k) {
    if (options.causal && k > (row % queries) + keys - queries) break;
    if (options.window && k <= (row % queries) + keys - queries - *options.window) continue;
    double score = 0;
    for (std::int64_t i = 0; i < width; ++i) {
      score += x[0].real((row * width) + i) * x[1].real(((first_key + k) * width) + i);
    }
    weights[k] = std::exp(score * options.scale.value_or(1 / std::sqrt(width)));
    if (x.size() > 3) {
      const double entry = mask[(row * keys) + k];
      weights[k] *= x[3].type.dtype == DType::boolean ? entry : std::exp(entry);
    }
    sum += weights[k];
  }
  for (double& weight : weights) weight = sum == 0 ? 0 : weight / sum;
  return weights;
}

Reals attend(const Arrays& x, const AttentionOptions& options) {
  Shape scores = x[0].type.shape;
  const std::int64_t keys = scores.back() = x[1].type.shape.end()[-2];
  const std::int64_t queries = scores.end()[-2];
  const std::int64_t group = scores.end()[-3] / x[1].type.shape.end()[-3];
  const std::int64_t width = x[2].type.shape.back();
  const std::int64_t rows = numel({scores.begin(), scores.end() - 1});
  const Reals mask = x.size() > 3 ? broadcast_reals(x[3], scores) : Reals();
  Reals result(rows * width);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t first_key = row / queries / group * keys;
    const Reals weights = attention_weights(x, options, mask, row, first_key);
    for (std::int64_t k = 0; k < keys; ++k) {
      for (std::int64_t i = 0; i < width; ++i) {
        result[(row * width) + i] += weights[k] * x[2].real(((first_key + k) * width) + i);
      }
    }
  }
  return result;
}

// The batch has two rows, or one if there are many queries.
Signature heads(std::int64_t query_heads, std::int64_t key_heads, std::int64_t queries,
                std::int64_t keys, std::int64_t width, std::optional<Arg> mask = {}) {
  const std::int64_t batch = queries > 100 ? 1 : 2;
  const Arg key{{batch, key_heads, keys, width}, -1, 1};
  Signature signature = {{{batch, query_heads, queries, width}, -1, 1}, key, key};
  if (mask) signature.push_back(*mask);
  return signature;
}

Arg bool_mask(Shape shape) { return {std::move(shape), -1, 2, DType::boolean}; }

// Whether a NaN gets past a weight of 0 is up to the kernel, so these take no special values.
Case attention_case(std::string name, const AttentionOptions& options,
                    std::vector<Signature> signatures, std::vector<Example> examples = {}) {
  return {.name = std::move(name),
          .op =
              [options](const Tensors& x) {
                AttentionOptions masked = options;
                masked.mask = optional(x, 3);
                return attention(x[0], x[1], x[2], masked);
              },
          .signatures = std::move(signatures),
          .reference = [options](const Arrays& x) { return attend(x, options); },
          .examples = std::move(examples),
          .special_values = false};
}

// Two queries with equal scores, of which the second sees no key.
Example masked_row(const Array& mask) {
  const Array zeros = array({1, 2, 1}, {0, 0});
  return {{zeros, zeros, array({1, 2, 1}, {2, 4}), mask}, array({1, 2, 1}, {3, 0})};
}

// As a model lays them out: [batch, length, heads, width].
Tensor attention_on_transposes(const Tensors& x) {
  const auto swapped = [](const Tensor& t) { return transpose(t, 1, 2); };
  return swapped(attention(swapped(x[0]), swapped(x[1]), swapped(x[2]), {.causal = true}));
}

// ---- Cross-entropy. Label 2 is ignored.

constexpr std::int64_t kIgnored = 2;

Reals entropy(const Reals& logits, const Array& labels, Reduction reduction) {
  const std::int64_t rows = labels.type.numel();
  double loss = 0;
  double count = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    if (labels.integer(row) == kIgnored) continue;
    const std::int64_t classes = std::ssize(logits) / rows;
    double sum = 0;
    for (std::int64_t i = 0; i < classes; ++i) sum += std::exp(logits[(row * classes) + i]);
    loss += std::log(sum) - logits[(row * classes) + labels.integer(row)];
    ++count;
  }
  return {reduction == Reduction::mean ? loss / count : loss};
}

Reals logits_of(const Array& x, const Array& weight) {
  const std::int64_t classes = weight.type.shape[0];
  const std::int64_t width = weight.type.shape[1];
  Reals logits(x.type.numel() / width * classes);
  for (std::int64_t i = 0; i < std::ssize(logits); ++i) {
    for (std::int64_t k = 0; k < width; ++k) {
      logits[i] += x.real((i / classes * width) + k) * weight.real((i % classes * width) + k);
    }
  }
  return logits;
}

Case entropy_case(std::string name, Reduction reduction, double all_ignored) {
  return {.name = std::move(name),
          .op = [=](const Tensors& x) { return cross_entropy(x[0], x[1], {reduction, kIgnored}); },
          .signatures = {{{{2, 9, 37}}, indices({2, 9}, 5)},
                         {{{1}}, indices({}, 1, DType::i32)},
                         {{{0, 3}}, indices({0}, 3)},
                         {{{331, 317}}, indices({331}, 317)}},
          .reference = [=](const Arrays& x) { return entropy(reals(x[0]), x[1], reduction); },
          .examples = {{{counting({1, 3}), array({1}, {kIgnored}, DType::i64)},
                        array({}, {all_ignored})}}};
}

Case linear_entropy_case(std::string name, Reduction reduction, double all_ignored) {
  return {
      .name = std::move(name),
      .op =
          [=](const Tensors& x) {
            return linear_cross_entropy(x[0], x[1], x[2], {reduction, kIgnored});
          },
      .signatures = {{{{2, 9, 5}}, {{37, 5}}, indices({2, 9}, 5)},
                     {{{1}}, {{1, 1}}, indices({}, 1, DType::i32)},
                     {{{0, 3}}, {{4, 3}}, indices({0}, 4)},
                     {{{1100, 9}, -1, 1}, {{131, 9}, -1, 1}, indices({1100}, 131)}},
      .reference = [=](const Arrays& x) { return entropy(logits_of(x[0], x[1]), x[2], reduction); },
      .examples = {{{counting({1, 2}), counting({3, 2}), array({1}, {kIgnored}, DType::i64)},
                    array({}, {all_ignored})}},
      .special_values = false};
}

}  // namespace

std::vector<Case> composite_cases() {
  return {
      {.name = "rms_norm",
       .op = [](const Tensors& x) { return rms_norm(x[0], optional(x, 1), 0.01); },
       .signatures = {args({{2, 3, 37}, {37}}), args({{19}}), args({{3, 1}, {1}}),
                      args({{0, 3}, {3}}), args({{331, 317}, {317}})},
       .reference = [](const Arrays& x) { return normalize(x, false, 0.01); }},
      {.name = "layer_norm",
       .op =
           [](const Tensors& x) { return layer_norm(x[0], optional(x, 1), optional(x, 2), 0.01); },
       .signatures = {args({{2, 3, 37}, {37}, {37}}), args({{19}}), args({{3, 1}, {1}}),
                      args({{0, 3}, {3}, {3}}), args({{331, 317}, {317}, {317}})},
       .reference = [](const Arrays& x) { return normalize(x, true, 0.01); }},

      attention_case(
          "attention", {},
          {heads(2, 2, 5, 7, 19), heads(1, 1, 1, 1, 1), heads(2, 2, 0, 3, 4), heads(2, 2, 3, 0, 4),
           heads(2, 2, 131, 150, 16), args({{2, 5, 8}, {2, 7, 8}, {2, 7, 3}})}),
      attention_case("attention/causal", {.causal = true},
                     {heads(2, 2, 7, 7, 8), heads(1, 1, 1, 9, 8), heads(1, 1, 7, 3, 8),
                      heads(1, 1, 261, 261, 8), heads(1, 1, 101, 170, 8), heads(1, 1, 170, 37, 8)}),
      attention_case("attention/window", {.causal = true, .window = 4},
                     {heads(2, 1, 7, 7, 8), heads(1, 1, 1, 9, 8), heads(1, 1, 9, 6, 8),
                      heads(1, 1, 3, 3, 8), heads(1, 1, 101, 170, 8, bool_mask({101, 170}))}),
      attention_case("attention/grouped", {.causal = true, .scale = 0.7},
                     {heads(6, 2, 5, 5, 8), heads(3, 1, 1, 9, 8), heads(4, 2, 101, 101, 17)}),
      attention_case(
          "attention/bool_mask", {},
          {heads(2, 1, 9, 3, 8, bool_mask({9, 3})), heads(2, 2, 5, 19, 8, bool_mask({2, 1, 1, 19})),
           heads(2, 2, 5, 19, 8, bool_mask({2, 5, 1})),
           heads(2, 1, 101, 131, 8, bool_mask({2, 101, 131}))},
          {masked_row(array({2, 2}, {1, 1, 0, 0}, DType::boolean))}),
      attention_case(
          "attention/float_mask", {.causal = true},
          {heads(2, 1, 5, 19, 8, Arg{{5, 19}}), heads(2, 2, 5, 7, 8, Arg{{2, 2, 5, 7}}),
           heads(2, 1, 101, 131, 8, Arg{{131}})},
          {{masked_row(array({2, 2}, {0, 0, -kInf, -kInf})).arguments, array({1, 2, 1}, {2, 0})}}),
      {.name = "attention/dropout",
       .op =
           [](const Tensors& x) {
             return attention(x[0], x[1], x[2], {.causal = x[0].size(-1) > 1, .dropout = 0.25});
           },
       // In the last, each result is a value of 1, kept or dropped.
       .signatures = {heads(2, 1, 5, 19, 8),
                      heads(2, 1, 101, 131, 8),
                      {{{1, 40'000, 1}}, {{1, 1, 1}}, {{1, 1, 1}, 1, 1}}},
       .moments = {{1, 1.0 / 3}},
       .special_values = false},
      {.name = "attention/transposed",
       .op = attention_on_transposes,
       .signatures = {args({{2, 5, 4, 8}, {2, 5, 2, 8}, {2, 5, 2, 8}}),
                      args({{1, 101, 3, 16}, {1, 101, 1, 16}, {1, 101, 1, 16}})},
       .dtypes = {DType::f32},
       .examples = {{{array({1, 2, 2, 1}, {0, 0, 0, 0}), counting({1, 2, 2, 1}),
                      counting({1, 2, 2, 1})},
                     array({1, 2, 2, 1}, {0, 1, 1, 2})}},
       .special_values = false},

      entropy_case("cross_entropy/mean", Reduction::mean, kNaN),
      entropy_case("cross_entropy/sum", Reduction::sum, 0),
      linear_entropy_case("linear_cross_entropy/mean", Reduction::mean, kNaN),
      linear_entropy_case("linear_cross_entropy/sum", Reduction::sum, 0),
  };
}

}  // namespace gradatim::ops
