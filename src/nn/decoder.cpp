#include "nn/decoder.h"

#include "nn/widen.h"

namespace gradatim::nn {
namespace {

// One scatter takes the old entries away and then adds the new. That is exact, and runs in place.
void write(Buffer& cache, const Tensor& positions, const Tensor& entries) {
  const Tensor twice = reshape(concat({positions, positions}, 0), {1, 1, -1, 1});
  // With the scatter's own indices, so that they are checked before anything is written.
  const Tensor old = slice(gather(cache, 2, twice), 2, 0, entries.size(2));
  cache = scatter_add(cache, 2, twice, concat({-old, in_dtype(entries, cache.dtype())}, 2));
}

}  // namespace

Tensor positions_of(const Tensor& tokens, const TokenLayout& layout) {
  return layout.positions.defined() ? layout.positions : arange(tokens.size(1));
}

Tensor look_up(const Embedding& table, const Tensor& indices) {
  const Tensor rows = table(indices);
  return table.weight.frozen() ? widen(rows) : rows;
}

Linear projection(const TransformerConfig& config, std::int64_t in, std::int64_t out, bool bias) {
  return {in, out, {.bias = bias, .init_std = config.initializer_range}};
}

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const TokenLayout& layout, KeyValueCache& cache, AttentionOptions options) {
  options.causal = !layout.cached;
  options.mask = layout.mask;
  options.documents = layout.documents;
  // A window that hides nothing would only keep the faster kernels out.
  if (options.window >= (layout.cached ? layout.capacity : key.size(2))) options.window.reset();
  if (!layout.cached) return attention(query, key, value, options);

  if (const std::optional<std::int64_t> window = std::exchange(options.window, std::nullopt))
    options.mask =
        options.mask & (arange(layout.capacity) > unsqueeze(layout.positions, 1) - *window);
  write(cache.keys, layout.positions, key);
  write(cache.values, layout.positions, value);
  // The heads that share keys can pass for one token's queries, so that the cache is read once.
  const Shape grouped{query.size(0), cache.heads, -1, cache.head_dim};
  const Tensor queries = query.size(2) == 1 ? reshape(query, grouped) : query;
  return reshape(attention(queries, cache.keys, cache.values, options), query.shape());
}

}  // namespace gradatim::nn
