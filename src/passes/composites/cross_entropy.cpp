#include "passes/composites/cross_entropy.h"

#include "tensor/primitives.h"
#include "tensor/reductions.h"

namespace gradatim::passes {
namespace {

using namespace detail;

// x[N,...] as [ranks, N / ranks, ...], and back. A chunk has the same rows of every rank.
Tensor by_rank(const Tensor& x, std::int64_t ranks) {
  return reshaped(x, joined({ranks}, with_extent(x.shape(), 0, x.size(0) / ranks)));
}

Tensor as_rows(const Tensor& x) {
  return reshaped(x,
                  with_extent({x.shape().begin() + 1, x.shape().end()}, 0, x.size(0) * x.size(1)));
}

Tensor chunk_of_rows(const Tensor& x, std::int64_t start, std::int64_t size, std::int64_t ranks) {
  if (size * ranks == x.size(0)) return x;
  return ranks == 1 ? strided(x, 0, start, size)
                    : as_rows(strided(by_rank(x, ranks), 1, start, size));
}

Tensor joined_rows(std::vector<Tensor> chunks, std::int64_t ranks) {
  if (chunks.size() == 1) return chunks[0];
  if (ranks == 1) return concat(chunks, 0);
  for (Tensor& chunk : chunks) chunk = by_rank(chunk, ranks);
  return as_rows(concat(chunks, 1));
}

}  // namespace

Sweep sweep_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& labels,
                          const SweepOptions& options) {
  const std::int64_t ranks = x.size(0) % options.ranks == 0 ? options.ranks : 1;
  const std::int64_t rows = x.size(0) / ranks;
  const std::int64_t classes = weight.size(0);
  const std::int64_t chunks =
      ceil_div(rows, std::max<std::int64_t>(options.max_logits / classes, 1));
  const std::int64_t chunk_rows = ceil_div(rows, chunks);

  const Tensor counted = labels != options.loss.ignore_index;
  // Looking each label up among the classes changes none, but raises the error for a bad one.
  const Tensor in_range = where(counted, labels, 0);
  const Tensor targets = gather(arange(classes), 0, in_range);
  const Tensor divisor = options.loss.reduction == Reduction::mean
                             ? converted(sum(counted), x.dtype())
                             : ones({}, x.dtype());
  const Tensor row_weight = 1 / divisor;

  Sweep sweep;
  std::vector<Tensor> losses;
  std::vector<Tensor> hits;
  std::vector<Tensor> x_gradients;
  for (std::int64_t start = 0; start < rows; start += chunk_rows) {
    const std::int64_t size = std::min(chunk_rows, rows - start);
    const auto chunk_of = [&](const Tensor& t) { return chunk_of_rows(t, start, size, ranks); };
    const Tensor inputs = chunk_of(x);
    const Tensor row_counted = unsqueeze(chunk_of(counted), 1);
    const Tensor row_target = unsqueeze(chunk_of(targets), 1);

    const Tensor logits = contract(inputs, weight, "nd,vd->nv");
    const Tensor picked = gather(logits, 1, row_target);
    const Tensor most = amax(logits, 1, /*keep_dims=*/true);
    const Tensor weights = exp_weights(logits - most);
    const Tensor total = sum(weights, 1, /*keep_dims=*/true);
    const Tensor margin = most - picked;
    losses.push_back(where(row_counted, log(total) + margin, 0));
    if (options.hits) {
      const Tensor is_hit = argmax(logits, 1, /*keep_dims=*/true) == row_target;
      hits.push_back(converted(row_counted & is_hit, x.dtype()));
    }
    if (!options.x_gradient && !options.weight_gradient) continue;

    const ContextGuard backward({.origin = options.gradient_origin, .op = context().op});
    const Tensor probabilities = weights * (1 / total);
    const Tensor is_target = arange(classes) == row_target;
    const Tensor errors = probabilities - converted(is_target, x.dtype());
    const Tensor d_logits = where(row_counted, errors * row_weight, 0);
    if (options.x_gradient) x_gradients.push_back(contract(d_logits, weight, "nv,vd->nd"));
    if (options.weight_gradient) {
      const Tensor part = contract(d_logits, inputs, "nv,nd->vd");
      sweep.weight_gradient = start == 0 ? part : sweep.weight_gradient + part;
    }
  }
  sweep.loss = sum(joined_rows(losses, ranks)) / divisor;
  if (options.hits) sweep.hits = sum(joined_rows(hits, ranks));
  if (options.x_gradient) sweep.x_gradient = joined_rows(x_gradients, ranks);
  return sweep;
}

}  // namespace gradatim::passes
