// The functions of src/formulas. They are made of ops that have cases of their own, so one dtype
// will do. tests/python/test_formulas.py measures their accuracy.
#include <gradatim/counting.h>
#include <gradatim/cumulative.h>
#include <gradatim/distances.h>
#include <gradatim/sampling.h>
#include <gradatim/special.h>
#include <gradatim/trigonometry.h>

#include <algorithm>
#include <cmath>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

Case formula(std::string name, std::function<Tensor(const Tensors&)> op, Signature signature,
             std::vector<Example> examples) {
  return {.name = std::move(name),
          .op = std::move(op),
          .signatures = {std::move(signature)},
          .dtypes = {DType::f32},
          .examples = std::move(examples),
          .special_values = false};
}

Case curve(std::string name, Tensor (*op)(const Input&), double (*scalar)(double), double low = -3,
           double high = 3) {
  Case c = formula(std::move(name), [op](const Tensors& x) { return op(x[0]); },
                   {{{37}, low, high}}, {});
  c.reference = [scalar](const Arrays& x) {
    Reals values = reals(x[0]);
    std::ranges::transform(values, values.begin(), scalar);
    return values;
  };
  return c;
}

// A function that undoes another one.
Case inverse(std::string name, Tensor (*op)(const Input&), double low, double high) {
  return curve(std::move(name), op, [](double x) { return x; }, low, high);
}

Case random_choice(std::string name, std::function<Tensor(const Tensors&)> op, Moments moments) {
  Case c = formula(std::move(name), std::move(op), {{{}}}, {});
  c.moments = moments;
  return c;
}

Array list(const Reals& values, DType dtype = DType::f32) {
  return array({std::ssize(values)}, values, dtype);
}
Array integers(const Reals& values) { return list(values, DType::i64); }

// So many rows of the weights 1, 0, 3.
Tensor uneven_weights(std::int64_t rows) {
  return broadcast_to(abs(2 * arange(3, DType::f32) - 1) * (arange(3) != 1), {rows, 3});
}

Case distance(std::string name, double p, const Reals& expected) {
  return formula(
      std::move(name), [p](const Tensors& x) { return cdist(x[0], x[1], p); },
      args({{2, 3, 5}, {4, 5}}),
      {{{array({1, 2}, {1, 1}), array({2, 2}, {1, 1, 4, -3})}, array({1, 2}, expected)}});
}

}  // namespace

// clang-format off
std::vector<Case> formula_cases() {
  return {
      curve("tan", tan, [](double x) { return std::tan(x); }, -1.4, 1.4),
      curve("asin", asin, [](double x) { return std::asin(x); }, -0.95, 0.95),
      curve("acos", acos, [](double x) { return std::acos(x); }, -0.95, 0.95),
      curve("atan", atan, [](double x) { return std::atan(x); }),
      curve("sinh", sinh, [](double x) { return std::sinh(x); }, -25, 25),
      curve("cosh", cosh, [](double x) { return std::cosh(x); }, -25, 25),
      curve("asinh", asinh, [](double x) { return std::asinh(x); }),
      curve("acosh", acosh, [](double x) { return std::acosh(x); }, 1.1, 9),
      curve("atanh", atanh, [](double x) { return std::atanh(x); }, -0.95, 0.95),
      formula("hypot", [](const Tensors& x) { return hypot(x[0], x[1]); }, args({{3, 1}, {19}}),
              {{{list({3, 0x3p100, kInf}), list({4, 0x4p100, kNaN})}, list({5, 0x5p100, kInf})}}),

      curve("lgamma", lgamma, [](double x) { return std::lgamma(x); }, 0.1, 14),
      curve("lgamma/reflected", lgamma, [](double x) { return std::lgamma(x); }, -2.9, -2.1),
      formula("digamma", [](const Tensors& x) { return digamma(x[0]); }, {{{37}, 0.2, 14}},
              {{{list({1, -0.5})}, list({-0.5772157, 0.03648997})}}),
      formula("polygamma", [](const Tensors& x) { return polygamma(2, x[0]); }, {{{37}, -0.8, -0.2}},
              {{{list({1, 0.5})}, list({-2.404114, -16.82880})}}),
      curve("erfc", erfc, [](double x) { return std::erfc(x); }),
      curve("erfcx", erfcx, [](double x) { return std::exp(x * x) * std::erfc(x); }, -2, 9),
      curve("log_ndtr", log_ndtr, [](double x) { return std::log(std::erfc(-x / std::sqrt(2)) / 2); }),
      inverse("erfinv", [](const Input& x) { return erf(erfinv(x)); }, -1, 1),
      inverse("ndtri", [](const Input& x) { return log_ndtr(ndtri(exp(x))); }, -60, -0.1),
      curve("i0", i0, [](double x) { return std::cyl_bessel_i(0, std::abs(x)); }, -25, 25),
      curve("i1e", i1e, [](double x) { return std::cyl_bessel_i(1, x) * std::exp(-x); }, 0, 40),

      formula("cumprod", [](const Tensors& x) { return cumprod(x[0], 0); }, args({{7, 3}}),
              {{{list({2, 3, 0, 5})}, list({2, 6, 0, 0})}}),
      formula("logcumsumexp", [](const Tensors& x) { return logcumsumexp(x[0], -1); }, args({{3, 7}}),
              {{{list({-kInf, 0, 0, 1000})}, list({-kInf, 0, std::log(2), 1000})}}),
      formula("cummax", [](const Tensors& x) { return cummax(x[0], -1).values; }, args({{3, 7}}),
              {{{list({1, 3, 2, kNaN, 4})}, list({1, 3, 3, kNaN, kNaN})}}),
      formula("cummin", [](const Tensors& x) { return cummin(x[0], -1).indices; }, args({{3, 7}}),
              {{{list({2, 3, 2, 1})}, integers({0, 0, 2, 3})}}),

      formula("vector_norm", [](const Tensors& x) { return vector_norm(x[0], 3, -1); }, args({{3, 7}}),
              {{{list({3, -4, 5, 0})}, array({}, {6})}}),
      distance("cdist/manhattan", 1, {0, 7}),
      distance("cdist/euclidean", 2, {0, 5}),
      distance("cdist/largest", kInf, {0, 4}),
      formula("cdist_by_product", [](const Tensors& x) { return cdist_by_product(x[0], x[1]); },
              args({{2, 3, 5}, {4, 5}}),
              {{{array({1, 2}, {1, 1}), array({2, 2}, {1, 1, 4, -3})}, array({1, 2}, {0, 5})}}),

      formula("searchsorted/left", [](const Tensors& x) { return searchsorted(x[0], x[1]); },
              args({{2, 9}, {2, 5}}),
              {{{list({1, 2, 2, 4}), list({0, 2, 3, 5, kNaN})}, integers({0, 1, 3, 4, 4})}}),
      formula("searchsorted/right", [](const Tensors& x) { return searchsorted(x[0], x[1], Side::right); },
              args({{0}, {2, 5}}),
              {{{list({1, 2, 2, 4}), list({0, 2, 4})}, integers({0, 3, 4})}}),
      formula("bincount", [](const Tensors& x) { return bincount(x[1], 4, x[0]); },
              {{{9}}, indices({9}, 4)},
              {{{list({1, 2, 4}), integers({2, 0, 2})}, list({2, 0, 5, 0})}}),
      formula("histogram", [](const Tensors& x) { return histogram(x[0], 4, -2, 2); }, args({{3, 7}}),
              {{{list({-3, -2, -1, 1.5, 2, kNaN})}, integers({1, 1, 0, 2})}}),
      formula("count_nonzero", [](const Tensors& x) { return count_nonzero(x[0], -1); }, args({{3, 7}}),
              {{{list({0, -1, kNaN})}, array({}, {2}, DType::i64)}}),

      // Neighbours rise half of the time.
      random_choice("randperm", [](const Tensors&) {
        const std::vector<Tensor> halves = chunk(randperm(2000), 2, 0);
        return halves[0] < halves[1];
      }, {0.5, 0.25}),
      random_choice("multinomial/replaced", [](const Tensors&) {
        return multinomial(uneven_weights(2), 1000, /*replacement=*/true);
      }, {1.5, 0.75}),
      random_choice("multinomial/second", [](const Tensors&) {
        return select(multinomial(uneven_weights(2000), 2), 1, 1);
      }, {0.5, 0.75}),
  };
}
// clang-format on

}  // namespace gradatim::ops
