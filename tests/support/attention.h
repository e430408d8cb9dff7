// Attention with its gradients, for tests that compare two ways of computing it.
#pragma once

#include <algorithm>

#include "support/tensors.h"

namespace gradatim {

// Computed now, so that a recording takes it as an input.
inline Tensor stored(const Tensor& x) {
  evaluate(x);
  return x;
}

// The largest difference, as a share of the largest expected element. NaN if there is one.
inline double relative_error(const Values& actual, const Values& expected) {
  double error = 0;
  double largest = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double difference = std::abs(actual.at(i) - expected[i]);
    if (std::isnan(difference)) return difference;
    error = std::max(error, difference);
    largest = std::max(largest, std::abs(expected[i]));
  }
  return largest > 0 ? error / largest : error;
}

struct AttentionShape {
  std::int64_t batch, heads, key_heads, queries, keys, key_width, value_width;

  // Queries, keys, values and a cotangent of the output.
  std::vector<Tensor> operands(DType dtype) const {
    std::vector<Tensor> all;
    for (const Shape& shape : {Shape{batch, heads, queries, key_width},
                               {batch, key_heads, keys, key_width},
                               {batch, key_heads, keys, value_width},
                               {batch, heads, queries, value_width}}) {
      all.push_back(stored(astype(wavy(shape, static_cast<double>(all.size())), dtype)));
    }
    return all;
  }
};

// From such operands: the output, and the gradients of the first three.
inline std::vector<Tensor> with_gradients(const std::vector<Tensor>& x,
                                          const AttentionOptions& options) {
  const Tensor output = attention(x[0], x[1], x[2], options);
  std::vector<Tensor> results = vjp({output}, {x[0], x[1], x[2]}, {x[3]});
  results.insert(results.begin(), output);
  return results;
}

}  // namespace gradatim
