#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

using OnAxis = Tensor (*)(const Tensor& x, int axis);
// What an op makes of one line along its axis: one number, or another line.
using OnLine = Reals (*)(const Reals& line);

Reals on_each_line(const Array& x, int axis, OnLine on_line) {
  const Shape& shape = x.type.shape;
  const std::int64_t outer = numel({shape.begin(), shape.begin() + axis});
  const std::int64_t inner = numel({shape.begin() + axis + 1, shape.end()});
  Reals result;
  for (std::int64_t o = 0; o < outer; ++o) {
    for (std::int64_t i = 0; i < inner; ++i) {
      Reals line;
      for (std::int64_t k = 0; k < shape[axis]; ++k) {
        line.push_back(x.real((((o * shape[axis]) + k) * inner) + i));
      }
      line = on_line(line);
      const std::int64_t length = std::ssize(line);
      result.resize(outer * length * inner);
      for (std::int64_t k = 0; k < length; ++k) result[(((o * length) + k) * inner) + i] = line[k];
    }
  }
  return result;
}

// An op along one axis, which becomes two cases: along the rows in memory, and across them.
struct AxisOp {
  std::string name;
  OnAxis op;
  OnLine on_line;
  DTypes dtypes = kFloats;
  bool takes_empty_axis = false;
  bool large = false;
};

Case along(const AxisOp& op, int axis) {
  Case c{
      .name = op.name + (axis == 1 ? "/rows" : "/columns"),
      .op = [f = op.op, axis](const Tensors& x) { return f(x[0], axis); },
      .signatures = each({{19, 37}, {1, 1}, {2, 3, 5}, axis == 1 ? Shape{0, 3} : Shape{3, 0}}),
      .dtypes = axis == 1 ? op.dtypes : DTypes{op.dtypes.front()},
      .reference = [f = op.on_line, axis](const Arrays& x) { return on_each_line(x[0], axis, f); }};
  if (op.takes_empty_axis) c.signatures.push_back(args({axis == 1 ? Shape{3, 0} : Shape{0, 3}}));
  if (op.large) c.signatures.push_back(args({{331, 317}}));
  return c;
}

double total(const Reals& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double average(const Reals& x) { return total(x) / static_cast<double>(x.size()); }
double position(const Reals& x, Reals::const_iterator at) {
  return static_cast<double>(at - x.begin());
}

Reals variance(const Reals& x) {
  const double centre = average(x);
  double squares = 0;
  for (const double value : x) squares += (value - centre) * (value - centre);
  return {squares / static_cast<double>(x.size() - 1)};
}

Reals log_sum_exp(const Reals& x) {
  double sum = 0;
  for (const double value : x) sum += std::exp(value);
  return {std::log(sum)};
}

Reals log_probabilities(const Reals& x) {
  const double shift = log_sum_exp(x)[0];
  Reals result = x;
  for (double& value : result) value -= shift;
  return result;
}

Reals probabilities(const Reals& x) {
  Reals result = log_probabilities(x);
  for (double& value : result) value = std::exp(value);
  return result;
}

Reals running_sums(const Reals& x) {
  Reals result(x.size());
  std::partial_sum(x.begin(), x.end(), result.begin());
  return result;
}

// clang-format off
std::vector<AxisOp> axis_ops() {
  return {
      {.name = "sum",
       .op = [](const Tensor& x, int axis) { return sum(x, axis); },
       .on_line = [](const Reals& x) { return Reals{total(x)}; },
       .dtypes = kAnything, .takes_empty_axis = true, .large = true},
      {.name = "mean",
       .op = [](const Tensor& x, int axis) { return mean(x, axis, true); },
       .on_line = [](const Reals& x) { return Reals{average(x)}; },
       .takes_empty_axis = true},
      {.name = "var",
       .op = [](const Tensor& x, int axis) { return var(x, axis); },
       .on_line = variance},
      {.name = "amax",
       .op = [](const Tensor& x, int axis) { return amax(x, axis); },
       .on_line = [](const Reals& x) { return Reals{std::ranges::max(x)}; },
       .dtypes = kAnything, .large = true},
      {.name = "amin",
       .op = [](const Tensor& x, int axis) { return amin(x, axis, true); },
       .on_line = [](const Reals& x) { return Reals{std::ranges::min(x)}; },
       .dtypes = kAnything},
      {.name = "any",
       .op = [](const Tensor& x, int axis) { return any(x > 2.8, axis); },
       .on_line = [](const Reals& x) {
         return Reals{std::ranges::any_of(x, [](double v) { return v > 2.8; }) ? 1.0 : 0.0};
       },
       .dtypes = {DType::f32}, .takes_empty_axis = true},
      {.name = "all",
       .op = [](const Tensor& x, int axis) { return all(x < 2.8, axis); },
       .on_line = [](const Reals& x) {
         return Reals{std::ranges::all_of(x, [](double v) { return v < 2.8; }) ? 1.0 : 0.0};
       },
       .dtypes = {DType::f32}, .takes_empty_axis = true},
      {.name = "logsumexp",
       .op = [](const Tensor& x, int axis) { return logsumexp(x, axis); },
       .on_line = log_sum_exp},
      {.name = "argmax",
       .op = [](const Tensor& x, int axis) { return argmax(x, axis); },
       .on_line = [](const Reals& x) { return Reals{position(x, std::ranges::max_element(x))}; },
       .dtypes = kNumbers},
      {.name = "argmin",
       .op = [](const Tensor& x, int axis) { return argmin(x, axis, true); },
       .on_line = [](const Reals& x) { return Reals{position(x, std::ranges::min_element(x))}; },
       .dtypes = kNumbers},
      {.name = "cumsum",
       .op = [](const Tensor& x, int axis) { return cumsum(x, axis); },
       .on_line = running_sums,
       .dtypes = kAnything, .takes_empty_axis = true, .large = true},
      {.name = "softmax",
       .op = [](const Tensor& x, int axis) { return softmax(x, axis); },
       .on_line = probabilities,
       .large = true},
      {.name = "log_softmax",
       .op = [](const Tensor& x, int axis) { return log_softmax(x, axis); },
       .on_line = log_probabilities},
  };
}

}  // namespace

std::vector<Case> reduction_cases() {
  const Array awkward = array({4, 2}, {1, kNaN, kInf, 1, -kInf, -kInf, 500, 500});
  const Array bf16_ones = array({512}, Reals(512, 1), DType::bf16);
  std::vector<Case> cases = {
      {.name = "sum/all",
       .op = [](const Tensors& x) { return sum(x[0]); },
       .signatures = each({{3, 37}, {}, {0, 2}, {131'101}}),
       .dtypes = kAnything,
       .reference = [](const Arrays& x) { return Reals{total(reals(x[0]))}; },
       .examples = {{{bf16_ones}, array({}, {512}, DType::bf16)},
                    {{array({2}, {200, 100}, DType::u8)}, array({}, {300}, DType::i64)}}},
      {.name = "sum/apart",
       .op = [](const Tensors& x) { return sum(x[0], {0, -1}, true); },
       .signatures = each({{3, 5, 19}, {2, 3, 4, 5}, {47, 5, 449}}),
       .dtypes = {DType::f32},
       .examples = {{{counting({2, 2, 2})}, array({1, 2, 1}, {10, 18})}}},
      {.name = "mean/all",
       .op = [](const Tensors& x) { return mean(x[0]); },
       .signatures = each({{3, 37}}),
       .examples = {{{bf16_ones}, array({}, {1}, DType::bf16)}}},
      {.name = "amax/all",
       .op = [](const Tensors& x) { return amax(x[0]); },
       .signatures = each({{3, 37}, {131'101}}),
       .dtypes = {DType::f32},
       .examples = {{{awkward}, array({}, {kNaN})}}},
      {.name = "argmax/awkward",
       .op = [](const Tensors& x) { return argmax(x[0], -1); },
       .signatures = each({{4, 2}}),
       .dtypes = {DType::f32},
       .examples = {{{awkward}, array({4}, {1, 0, 0, 0}, DType::i64)}}},
      {.name = "prod",
       .op = [](const Tensors& x) { return prod(x[0], -1); },
       .signatures = {{{{3, 7}, -2, 2}}, args({{3, 0}}), args({{2, 1}})},
       .reference =
           [](const Arrays& x) {
             return on_each_line(x[0], 1, [](const Reals& line) {
               return Reals{std::accumulate(line.begin(), line.end(), 1.0, std::multiplies())};
             });
           }},
      {.name = "logsumexp/awkward",
       .op = [](const Tensors& x) { return logsumexp(x[0], -1); },
       .signatures = {{{{4, 2}, -500, 500}}},
       .dtypes = {DType::f32},
       .examples = {{{awkward}, array({4}, {kNaN, kInf, -kInf, 500 + std::log(2.0)})}}},
      {.name = "softmax/awkward",
       .op = [](const Tensors& x) { return softmax(x[0]); },
       .signatures = {{{{4, 2}, -500, 500}}},
       .dtypes = {DType::f32},
       .examples = {{{array({3}, {500, -kInf, 500})}, array({3}, {0.5, 0, 0.5})},
                    {{bf16_ones}, array({512}, Reals(512, 1.0 / 512), DType::bf16)}}},
  };
  for (const AxisOp& op : axis_ops()) {
    cases.push_back(along(op, 0));
    cases.push_back(along(op, 1));
  }
  return cases;
}
// clang-format on

}  // namespace gradatim::ops
