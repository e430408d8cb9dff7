// Ops that make tensors.
#include "ops/case.h"

namespace gradatim::ops {
namespace {

// The argument lends the op its shape and dtype.
Case source(std::string name, Tensor (*make)(const Tensor& like), Array expected) {
  return {.name = std::move(name),
          .op = [make](const Tensors& x) { return make(x[0]); },
          .signatures = each({{37}, {1}, {0}}),
          .dtypes = kNumbers,
          .examples = {{{counting(expected.type.shape)}, expected}},
          .special_values = false};
}

Case draw(std::string name, Tensor (*make)(const Tensor& like), double mean_value,
          double variance) {
  return {.name = std::move(name),
          .op = [make](const Tensors& x) { return make(x[0]); },
          .signatures = each({{3, 37}, {}, {0}, {331, 317}}),
          .moments = {{mean_value, variance}}};
}

}  // namespace

// clang-format off
std::vector<Case> source_cases() {
  return {
      source("full", [](const Tensor& x) { return full(x.shape(), 7, x.dtype()); },
             array({2}, {7, 7})),
      source("zeros", [](const Tensor& x) { return zeros(x.shape(), x.dtype()); },
             array({2}, {0, 0})),
      source("ones", [](const Tensor& x) { return ones(x.shape(), x.dtype()); }, array({2}, {1, 1})),
      source("zeros_like", [](const Tensor& x) { return zeros_like(x); }, array({2}, {0, 0})),
      source("ones_like", [](const Tensor& x) { return ones_like(x); }, array({2}, {1, 1})),
      source("arange", [](const Tensor& x) { return arange(x.numel(), x.dtype()); },
             array({3}, {0, 1, 2})),
      draw("rand", [](const Tensor& x) { return rand(x.shape(), x.dtype()); }, 0.5, 1.0 / 12),
      draw("randn", [](const Tensor& x) { return randn(x.shape(), x.dtype()); }, 0, 1),
      draw("randint", [](const Tensor& x) { return randint(-1, 3, x.shape()); }, 0.5, 1.25),
      // The argument is uniform on [-3, 3), so its variance is 3.
      draw("dropout", [](const Tensor& x) { return dropout(x, 0.25); }, 0, 3 / 0.75),
  };
}
// clang-format on

}  // namespace gradatim::ops
