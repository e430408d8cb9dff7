// The functions of src/formulas, under their C++ names.
#include <gradatim/autodiff.h>
#include <gradatim/counting.h>
#include <gradatim/cumulative.h>
#include <gradatim/distances.h>
#include <gradatim/sampling.h>
#include <gradatim/special.h>
#include <gradatim/trigonometry.h>

#include <cmath>

#include "python/bindings.h"
#include "tensor/region.h"

namespace gradatim::python {
namespace {

// PyTorch sums each sign of the cotangent in log space. For large arguments that rounds differently
// from the derivative of our formula, by up to a thousandth at 10^4.
Tensor logcumsumexp_as_in_pytorch(const Tensor& x, int axis) {
  // A body that several calls share can hold no custom rule.
  const detail::Region* region = detail::context().region;
  if (region != nullptr && region->is_shared()) return logcumsumexp(x, axis);

  const auto forward = [axis](const Tensors& xs) { return Tensors{logcumsumexp(xs[0], axis)}; };
  const auto rule = [axis](const Tensors& xs, const Tensors& ys, const Tensors& cotangents) {
    const auto from_positive = [&](const Tensor& cotangent) {
      const Tensor is_left_out = cotangent <= 0;
      const Tensor logs = log(where(is_left_out, 1, cotangent)) - ys[0];
      const Tensor sums = logcumsumexp(flip(where(is_left_out, -HUGE_VAL, logs), axis), axis);
      return exp(flip(sums, axis) + xs[0]);
    };
    const Tensor positive = from_positive(cotangents[0]);
    return Tensors{positive - from_positive(-cotangents[0])};
  };
  return custom_vjp(forward, rule)({x})[0];
}

void bind_pointwise_formulas(nb::module_& module) {
  const std::pair<const char*, Tensor (*)(const Input&)> unary[] = {
      {"tan", tan},       {"asin", asin},         {"acos", acos},   {"atan", atan},
      {"sinh", sinh},     {"cosh", cosh},         {"asinh", asinh}, {"acosh", acosh},
      {"atanh", atanh},   {"lgamma", lgamma},     {"erfc", erfc},   {"erfcx", erfcx},
      {"erfinv", erfinv}, {"log_ndtr", log_ndtr}, {"ndtri", ndtri}, {"i0", i0},
      {"i1", i1},         {"i0e", i0e},           {"i1e", i1e},     {"digamma", digamma}};
  for (const auto& [name, op] : unary) module.def(name, [op](const Tensor& x) { return op(x); });
  module.def("polygamma", [](int order, const Tensor& x) { return polygamma(order, x); });
  module.def("atan2", [](const Tensor& y, const Tensor& x) { return atan2(y, x); });
  module.def("hypot", [](const Tensor& x, const Tensor& y) { return hypot(x, y); });
}

// The reductions keep their axes.
void bind_formulas_along_axes(nb::module_& module) {
  module.def("cumprod", [](const Tensor& x, int axis) { return cumprod(x, axis); });
  module.def("logcumsumexp", logcumsumexp_as_in_pytorch);
  for (const auto& [name, op] : {std::pair("cummax", &cummax), std::pair("cummin", &cummin)}) {
    module.def(name, [op](const Tensor& x, int axis) {
      const RunningExtremes found = op(x, axis);
      return std::pair(found.values, found.indices);
    });
  }
  module.def("count_nonzero", [](const Tensor& x, const std::vector<int>& axes) {
    return count_nonzero(x, axes, true);
  });
  module.def("vector_norm", [](const Tensor& x, double p, const std::vector<int>& axes) {
    return vector_norm(x, p, axes, true);
  });
  module.def("cdist", [](const Tensor& a, const Tensor& b, double p) { return cdist(a, b, p); });
  module.def("cdist_by_product",
             [](const Tensor& a, const Tensor& b) { return cdist_by_product(a, b); });
}

void bind_counting_and_sampling(nb::module_& module) {
  using namespace nb::literals;
  module.def("searchsorted", [](const Tensor& sorted, const Tensor& values, bool right) {
    return searchsorted(sorted, values, right ? Side::right : Side::left);
  });
  module.def(
      "bincount",
      [](const Tensor& x, std::int64_t length, const std::optional<Tensor>& weights) {
        return bincount(x, length, weights.value_or(Tensor()));
      },
      "x"_a, "length"_a, "weights"_a = nb::none());
  module.def("histogram", [](const Tensor& x, std::int64_t bins, const Tensor& low,
                             const Tensor& high) { return histogram(x, bins, low, high); });
  module.def("randperm", [](std::int64_t count) { return randperm(count); });
  module.def("multinomial", [](const Tensor& weights, std::int64_t count, bool replacement) {
    return multinomial(weights, count, replacement);
  });
}

}  // namespace

void bind_formulas(nb::module_& module) {
  bind_pointwise_formulas(module);
  bind_formulas_along_axes(module);
  bind_counting_and_sampling(module);
}

}  // namespace gradatim::python
