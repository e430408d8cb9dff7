#include <gradatim/arrays.h>
#include <gradatim/multihead_attention.h>

#include "nn/initializers.h"
#include "nn/require.h"

namespace gradatim::nn {

MultiheadAttention::MultiheadAttention(std::int64_t width, std::int64_t heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(width, width, {.bias = options.bias}), heads(heads), dropout(options.dropout) {
  require(heads > 0 && width % heads == 0, "MultiheadAttention: ", heads,
          " heads must divide the width ", width);
  // Xavier's bound.
  in_proj_weight =
      Parameter(uniform_within(std::sqrt(6.0) * bound_for(4 * width), {3 * width, width}));
  if (!options.bias) return;
  in_proj_bias = Parameter(zeros({3 * width}));
  out_proj.bias = Parameter(zeros({width}));
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   AttentionOptions options) const {
  // [..., length, width] to [..., heads, length, width / heads].
  const auto project = [&](const Tensor& x, int part) {
    require(x.rank() >= 2, "MultiheadAttention: the input is ", x.shape(),
            ", but must be [..., length, width]");
    const Tensor bias = in_proj_bias.defined() ? chunk(in_proj_bias, 3, 0)[part] : Tensor();
    const Tensor projected = linear(x, chunk(in_proj_weight, 3, 0)[part], bias);
    Shape shape = projected.shape();
    shape.back() /= heads;
    shape.insert(shape.end() - 1, heads);
    return transpose(reshape(projected, shape), -3, -2);
  };
  require(options.dropout == 0, "MultiheadAttention: give the dropout to its constructor");
  if (training()) options.dropout = dropout;
  const Tensor queries = project(query, 0);
  const Tensor keys = project(key, 1);
  const Tensor mixed = attention(queries, keys, project(value, 2), options);
  return out_proj(flatten(transpose(mixed, -3, -2), -2));
}

}  // namespace gradatim::nn
