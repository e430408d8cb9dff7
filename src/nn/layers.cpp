#include <gradatim/nn.h>
#include <gradatim/ops.h>

#include <cmath>

#include "nn/require.h"

namespace gradatim::nn {
namespace {

Tensor uniform_within(double bound, Shape shape) {
  return rand(std::move(shape)) * (2 * bound) - bound;
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  if (options.init_std) {
    weight = Parameter(randn({out_features, in_features}) * *options.init_std);
    if (options.bias) bias = Parameter(zeros({out_features}));
  } else {
    const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
    weight = Parameter(uniform_within(bound, {out_features, in_features}));
    if (options.bias) bias = Parameter(uniform_within(bound, {out_features}));
  }
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Embedding::Embedding(std::int64_t count, std::int64_t width, const EmbeddingOptions& options)
    : padding_index(options.padding_index) {
  Tensor rows = randn({count, width}) * options.init_std;
  if (padding_index) {
    require(*padding_index >= 0 && *padding_index < count, "Embedding: the padding index ",
            *padding_index, " is not one of its ", count, " rows");
    rows = where(unsqueeze(arange(count), 1) == *padding_index, 0, rows);
  }
  weight = Parameter(rows);
}

Tensor Embedding::forward(const Tensor& indices) const {
  Tensor rows = take(weight, indices);
  if (!padding_index) return rows;
  return where(unsqueeze(indices, -1) == *padding_index, stop_gradient(rows), rows);
}

RMSNorm::RMSNorm(std::int64_t width, double eps) : weight(ones({width})), eps(eps) {}

Tensor RMSNorm::forward(const Tensor& x) const { return rms_norm(x, weight, eps); }

LayerNorm::LayerNorm(std::int64_t width, double eps)
    : weight(ones({width})), bias(zeros({width})), eps(eps) {}

Tensor LayerNorm::forward(const Tensor& x) const { return layer_norm(x, weight, bias, eps); }

Dropout::Dropout(double p) : p(p) {
  require(p >= 0 && p <= 1, "Dropout: the probability ", p, " is not between 0 and 1");
}

Tensor Dropout::forward(const Tensor& x) const { return training() && p > 0 ? dropout(x, p) : x; }

}  // namespace gradatim::nn
