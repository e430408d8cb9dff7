#include <gradatim/arrays.h>
#include <gradatim/nn.h>
#include <gradatim/ops.h>

#include "nn/adapted.h"
#include "nn/initializers.h"
#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim::nn {
namespace {

std::int64_t checked_channels(const char* layer, const Tensor& x, const Parameter& weight) {
  const std::int64_t channels = weight.size(0);
  require(x.rank() >= 2 && x.size(1) == channels && is_floating(x.dtype()), layer,
          ": the input is ", to_string(x.dtype()), x.shape(),
          ", but must be floating-point and shaped [batch, ", channels, ", ...]");
  return channels;
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  if (options.init_std) {
    weight = Parameter(randn({out_features, in_features}) * *options.init_std);
    if (options.bias) bias = Parameter(zeros({out_features}));
  } else {
    const double bound = bound_for(in_features);
    weight = Parameter(uniform_within(bound, {out_features, in_features}));
    if (options.bias) bias = Parameter(uniform_within(bound, {out_features}));
  }
}

Tensor Linear::forward(const Tensor& x) const {
  const Tensor matrix = quantized ? quantized->dequantize() : weight.value();
  return adapted(linear(x, matrix, bias), x, adapter, training());
}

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

GroupNorm::GroupNorm(std::int64_t groups, std::int64_t channels, double eps)
    : weight(ones({channels})), bias(zeros({channels})), groups(groups), eps(eps) {
  require(groups > 0 && channels % groups == 0, "GroupNorm: ", groups, " groups must divide the ",
          channels, " channels");
}

Tensor GroupNorm::forward(const Tensor& x) const {
  const std::int64_t channels = checked_channels("GroupNorm", x, weight);
  const Tensor grouped = reshape(widen(x), {x.size(0), groups, flatten(x, 1).size(1) / groups});
  Shape along_channels(x.rank() - 1, 1);
  along_channels[0] = channels;
  const Tensor normal = reshape(layer_norm(grouped, {}, {}, eps), x.shape());
  return astype(normal * reshape(weight, along_channels) + reshape(bias, along_channels),
                x.dtype());
}

BatchNorm::BatchNorm(std::int64_t channels, const BatchNormOptions& options)
    : weight(ones({channels})),
      bias(zeros({channels})),
      running_mean(zeros({channels})),
      running_var(ones({channels})),
      num_batches_tracked(zeros({}, DType::i64)),
      eps(options.eps),
      momentum(options.momentum) {
  require(momentum >= 0 && momentum <= 1, "BatchNorm: the momentum ", momentum,
          " is not between 0 and 1");
}

Tensor BatchNorm::forward(const Tensor& x) {
  const std::int64_t channels = checked_channels("BatchNorm", x, weight);
  // The input keeps its shape, so that the norm fuses with the ops around it.
  std::vector<int> axes = {0};
  Shape along_channels = {channels};
  auto count = static_cast<double>(x.size(0));
  for (int axis = 2; axis < x.rank(); ++axis) {
    axes.push_back(axis);
    along_channels.push_back(1);
    count *= static_cast<double>(x.size(axis));
  }
  const auto per_channel = [&](const Tensor& values) { return reshape(values, along_channels); };

  const Tensor wide = widen(x);
  // As in PyTorch, an empty batch is counted, and leaves the running statistics alone.
  const bool uses_batch = training() && count > 0;
  const Tensor center = uses_batch ? mean(wide, axes) : running_mean.value();
  // The variance is flat in the mean, so its gradient needs no sum over the input for that. The
  // second term is zero, and restores the higher derivatives.
  const Tensor fixed = stop_gradient(center);
  const Tensor spread = uses_batch
                            ? mean(square(wide - per_channel(fixed)), axes) - square(center - fixed)
                            : running_var.value();
  if (uses_batch) {
    require(count > 1, "BatchNorm: training needs more than one value for each channel, but the ",
            "input is ", x.shape(), "; use a larger batch, or eval()");
    const auto blend = [&](Buffer& running, const Tensor& value) {
      running = astype((1 - momentum) * running + momentum * value, running.dtype());
    };
    blend(running_mean, center);
    blend(running_var, spread * (count / (count - 1)));
  }
  if (training()) num_batches_tracked = num_batches_tracked + 1;
  const Tensor scale = per_channel(weight * rsqrt(spread + eps));
  return astype((wide - per_channel(center)) * scale + per_channel(bias), x.dtype());
}

Dropout::Dropout(double p) : p(p) {
  require(p >= 0 && p <= 1, "Dropout: the probability ", p, " is not between 0 and 1");
}

Tensor Dropout::forward(const Tensor& x) const { return training() && p > 0 ? dropout(x, p) : x; }

}  // namespace gradatim::nn
