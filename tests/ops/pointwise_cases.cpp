#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

using Unary = Tensor (*)(const Input&);
using Binary = Tensor (*)(const Operand&, const Operand&);

const DTypes kBits = {DType::i64, DType::i32, DType::u8, DType::boolean};

// 37 is two vectors and a bit at the widest.
Case unary(std::string name, Unary op, double (*scalar)(double), DTypes dtypes = kFloats,
           double low = -3) {
  return {.name = std::move(name),
          .op = [op](const Tensors& x) { return op(x[0]); },
          .signatures = {{{{37}, low}}, {{{}, low}}, {{{2, 0}, low}}},
          .dtypes = std::move(dtypes),
          .reference =
              [scalar](const Arrays& x) {
                Reals values = reals(x[0]);
                std::ranges::transform(values, values.begin(), scalar);
                return values;
              }};
}

Case binary(std::string name, Binary op, double (*scalar)(double, double), DTypes dtypes = kNumbers,
            double low = -3) {
  return {.name = std::move(name),
          .op = [op](const Tensors& x) { return op(x[0], x[1]); },
          .signatures = {{{{101}, low}, {{101}}},
                         {{{3, 1}, low}, {{19}}},
                         {{{1}, low}, {{}}},
                         {{{0}, low}, {{2, 1}}}},
          .dtypes = std::move(dtypes),
          .reference =
              [scalar](const Arrays& x) {
                const Shape shape = common_shape(x[0].type.shape, x[1].type.shape);
                Reals values = broadcast_reals(x[0], shape);
                std::ranges::transform(values, broadcast_reals(x[1], shape), values.begin(),
                                       scalar);
                return values;
              }};
}

Case with(Case c, std::vector<Example> examples) {
  c.examples = std::move(examples);
  return c;
}

Case also(Case c, const std::vector<Signature>& signatures) {
  c.signatures.insert(c.signatures.end(), signatures.begin(), signatures.end());
  return c;
}

Case without_differences(Case c) {
  c.finite_differences = false;
  return c;
}

Array row(const Reals& values, DType dtype = DType::f32) {
  return array({std::ssize(values)}, values, dtype);
}

// An op of one argument that maps `x` to `y`.
std::vector<Example> maps(const Reals& x, const Reals& y, DType result = DType::f32) {
  return {{{row(x)}, row(y, result)}};
}

double truth(bool condition) { return condition ? 1 : 0; }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double floored(double a, double b) { return b == 0 ? 0 : std::floor(a / b); }
std::int64_t bits(double x) { return static_cast<std::int64_t>(x); }

Case conversion(DType to, const Reals& expected) {
  return {.name = "astype/" + std::string(to_string(to)),
          .op = [to](const Tensors& x) { return astype(x[0], to); },
          .signatures = {{{{37}, -300, 300}}},
          .dtypes = kAnything,
          .examples = maps({-1.75, 0, 259, kInf, kNaN}, expected, to),
          .finite_differences = to == DType::f64};
}

// One op for each exponent that is worth a cheaper form.
Case power(std::string name, double exponent) {
  return {.name = std::move(name),
          .op = [exponent](const Tensors& x) { return pow(x[0], exponent); },
          .signatures = {{{{37}, exponent == std::floor(exponent) ? -3 : 0.1}}},
          .dtypes = {DType::f32, DType::f64},
          .reference =
              [exponent](const Arrays& x) {
                Reals values = reals(x[0]);
                for (double& value : values) value = std::pow(value, exponent);
                return values;
              }};
}

}  // namespace

// clang-format off
std::vector<Case> pointwise_cases() {
  return {
      conversion(DType::boolean, {1, 0, 1, 1, 1}),
      conversion(DType::u8, {0, 0, 255, 255, 0}),
      conversion(DType::i32, {-1, 0, 259, 0x1p31 - 1, 0}),
      conversion(DType::i64, {-1, 0, 259, 0x1p63, 0}),
      conversion(DType::f16, {-1.75, 0, 259, kInf, kNaN}),
      conversion(DType::bf16, {-1.75, 0, 260, kInf, kNaN}),
      conversion(DType::f32, {-1.75, 0, 259, kInf, kNaN}),
      conversion(DType::f64, {-1.75, 0, 259, kInf, kNaN}),

      unary("negate", operator-, [](double x) { return -x; }, kNumbers),
      unary("abs", abs, std::abs, kNumbers),
      with(unary("sign", sign, [](double x) { return truth(x > 0) - truth(x < 0); }, kNumbers),
           maps({-kInf, 0, kInf}, {-1, 0, 1})),
      unary("floor", floor, std::floor, kNumbers),
      unary("ceil", ceil, std::ceil, kNumbers),
      with(unary("round", round, std::nearbyint, kNumbers), maps({0.5, 1.5, -2.5}, {0, 2, -2})),
      unary("square", square, [](double x) { return x * x; }, kNumbers),
      unary("sqrt", sqrt, std::sqrt, kNumbers, 0.1),
      with(unary("rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, kFloats, 0.1),
           maps({0, kInf, -1}, {kInf, 0, kNaN})),
      also(unary("exp", exp, std::exp), {{{{37}, -110, 100}}, {{{131'101}}}}),
      also(unary("expm1", expm1, std::expm1), {{{{37}, -1e-6, 1e-6}}}),
      unary("log", log, std::log, kFloats, 0.1),
      also(unary("log1p", log1p, std::log1p, kFloats, -0.9), {{{{37}, -1e-6, 1e-6}}}),
      also(unary("sin", sin, std::sin), {{{{37}, -1e4, 1e4}}}),
      also(unary("cos", cos, std::cos), {{{{37}, -1e4, 1e4}}}),
      also(unary("tanh", tanh, std::tanh), {{{{37}, -60, 60}}}),
      unary("erf", erf, std::erf),
      also(unary("sigmoid", sigmoid, logistic), {{{{37}, -110, 110}}}),
      with(unary("relu", relu, [](double x) { return std::max(x, 0.0); }, kNumbers),
           maps({-kInf, kInf, kNaN}, {0, kInf, kNaN})),
      with(unary("silu", silu, [](double x) { return x * logistic(x); }),
           maps({-200, 200}, {0, 200})),
      with(unary("softplus", softplus, [](double x) { return std::log(1 + std::exp(x)); }),
           maps({-kInf, -200, 200, kInf}, {0, 0, 200, kInf})),
      unary("gelu", gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }),
      unary("gelu_tanh", gelu_tanh, [](double x) {
        return x * logistic(std::sqrt(8 / std::numbers::pi) * (x + (0.044715 * x * x * x)));
      }),
      with(unary("isnan", isnan, [](double) { return 0.0; }, kAnything),
           maps({kNaN, kInf}, {1, 0}, DType::boolean)),
      with(unary("isfinite", isfinite, [](double) { return 1.0; }, kAnything),
           maps({kNaN, kInf, -kInf, 3e38}, {0, 0, 0, 1}, DType::boolean)),
      without_differences(unary("stop_gradient", stop_gradient, [](double x) { return x; })),

      with(also(binary("add", operator+, [](double a, double b) { return a + b; }),
                {args({{331, 317}, {317}}), args({{331, 317}, {331, 1}})}),
           {{{row({200}, DType::u8), row({100}, DType::u8)}, row({44}, DType::u8)},
            {{row({1}, DType::i64), row({0.5}, DType::bf16)}, row({1.5}, DType::bf16)},
            {{row({1}, DType::f16), row({2}, DType::bf16)}, row({3})}}),
      binary("subtract", operator-, [](double a, double b) { return a - b; }),
      binary("multiply", operator*, [](double a, double b) { return a * b; }),
      with(binary("divide", operator/, [](double a, double b) { return a / b; }),
           {{{row({7}, DType::i64), row({2}, DType::i64)}, row({3.5})}}),
      with(binary("floor_divide", floor_divide, floored),
           {{{row({1, -1, 1}), row({0.1, kInf, 0})}, row({9, -1, kInf})}}),
      with(binary("remainder", remainder,
                  [](double a, double b) { return b == 0 ? 0 : a - (b * floored(a, b)); }),
           {{{row({-7, 7, 1, -1}), row({2, -2, kInf, kInf})}, row({1, -1, 1, kInf})}}),
      with(binary("pow", pow, std::pow, kFloats, 0.1),
           {{{row({-2, -2, 0, 0}), row({3, 0.5, 0, -1})}, row({-8, kNaN, 1, kInf})}}),
      power("pow/zero", 0),
      power("pow/one", 1),
      power("pow/two", 2),
      power("pow/three", 3),
      power("pow/half", 0.5),
      power("pow/reciprocal", -1),
      power("pow/reciprocal_root", -0.5),
      unary("pow/integer", [](const Input& x) { return pow(x, 5); },
            [](double x) { return std::pow(x, 5); }, {DType::i64, DType::i32}),
      with(binary("maximum", maximum, std::fmax, kAnything),
           {{{row({kNaN, 1}), row({1, kNaN})}, row({kNaN, kNaN})}}),
      with(binary("minimum", minimum, std::fmin, kAnything),
           {{{row({kNaN, 1}), row({1, kNaN})}, row({kNaN, kNaN})}}),
      {.name = "clamp",
       .op = [](const Tensors& x) { return clamp(x[0], x[1], x[2]); },
       .signatures = {{{{37}}, {{37}, -2, 0}, {{}, 0, 2}}},
       .dtypes = kNumbers,
       .examples = {{{row({-5, 0, 5, kNaN}), row({-1}), row({2})}, row({-1, 0, 2, kNaN})}}},

      binary("equal", operator==, [](double a, double b) { return truth(a == b); }, kAnything),
      binary("not_equal", operator!=, [](double a, double b) { return truth(a != b); }, kAnything),
      binary("less", operator<, [](double a, double b) { return truth(a < b); }, kAnything),
      binary("at_most", operator<=, [](double a, double b) { return truth(a <= b); }, kAnything),
      with(binary("greater", operator>, [](double a, double b) { return truth(a > b); }),
           {{{row({kNaN, 1}), row({1, kNaN})}, row({0, 0}, DType::boolean)}}),
      with(binary("at_least", operator>=, [](double a, double b) { return truth(a >= b); }),
           {{{row({kNaN, 1}), row({1, kNaN})}, row({0, 0}, DType::boolean)}}),

      with(unary("not", operator~, [](double x) { return -x - 1; }, kBits),
           {{{row({0, 1}, DType::boolean)}, row({1, 0}, DType::boolean)}}),
      binary("and", operator&, [](double a, double b) -> double { return bits(a) & bits(b); }, kBits),
      binary("or", operator|, [](double a, double b) -> double { return bits(a) | bits(b); }, kBits),
      binary("xor", operator^, [](double a, double b) -> double { return bits(a) ^ bits(b); }, kBits),
      {.name = "where",
       .op = [](const Tensors& x) { return where(x[0], x[1], x[2]); },
       .signatures = {{{.shape = {37}, .dtype = DType::boolean}, {{37}}, {{37}}},
                      {{.shape = {3, 1}, .dtype = DType::boolean}, {{19}}, {{}}},
                      {{.shape = {0}, .dtype = DType::boolean}, {{1}}, {{0}}}},
       .dtypes = kAnything,
       .examples = {{{row({1, 0}, DType::boolean), row({1, kNaN}), row({kInf, 4})}, row({1, 4})}}},
  };
}
// clang-format on

}  // namespace gradatim::ops
