// Holds the elementary functions to the bounds in docs/internals/numerics.md, against long double.
#include <fmt/format.h>

#include <cmath>

#include "codegen/accuracy.h"
#include "codegen/bare_kernels.h"

namespace gradatim::cpu {
namespace {

using ir::OpKind;

struct Function {
  OpKind kind;
  Exact (*exact)(Exact, Exact);
  // In units in the last place.
  double f32_bound;
  double f64_bound;
};

// clang-format off
constexpr std::array<Function, 11> kFunctions = {{
    {OpKind::exp,     [](Exact x, Exact) { return std::exp(x); },            1.5, 1.5},
    {OpKind::expm1,   [](Exact x, Exact) { return std::expm1(x); },          2.5, 2.5},
    {OpKind::log,     [](Exact x, Exact) { return std::log(x); },            1.5, 1.5},
    {OpKind::log1p,   [](Exact x, Exact) { return std::log1p(x); },          1.5, 1.5},
    {OpKind::tanh,    [](Exact x, Exact) { return std::tanh(x); },           3.0, 3.0},
    {OpKind::sigmoid, [](Exact x, Exact) { return 1 / (1 + std::exp(-x)); }, 3.0, 3.0},
    {OpKind::erf,     [](Exact x, Exact) { return std::erf(x); },            1.5, 1.5},
    {OpKind::sin,     [](Exact x, Exact) { return std::sin(x); },            0.6, 1.0},
    {OpKind::cos,     [](Exact x, Exact) { return std::cos(x); },            0.6, 1.0},
    {OpKind::pow,     [](Exact x, Exact y) { return std::pow(x, y); },       0.6, 1.0},
    {OpKind::atan2,   [](Exact y, Exact x) { return std::atan2(y, x); },     2.0, 2.0},
}};
// clang-format on

// Returns the worst error over all targets.
template <class T>
double expect_within(double bound, const Function& function,
                     const std::vector<std::vector<T>>& arguments) {
  const std::vector<T>& xs = arguments[0];
  const std::vector<T>& ys = arguments[1];
  std::vector<Exact> exact;
  for (std::size_t i = 0; i < xs.size(); ++i) exact.push_back(function.exact(xs[i], ys[i]));

  double worst_of_all = 0;
  for (const Target& target : supported_targets()) {
    const std::vector<T> actual =
        map<T>({function.kind, dtype_of<T>, dtype_of<T>}, target, arguments);
    double worst = 0;
    std::size_t at = 0;
    for (std::size_t i = 0; i < xs.size(); ++i) {
      if (const double error = ulp_error(actual[i], exact[i]); error > worst) {
        worst = error;
        at = i;
      }
    }
    EXPECT_LE(worst, bound) << fmt::format("{} of {} on {}: x = {}, y = {} gave {}, not {}",
                                           ir::info(function.kind).name, to_string(dtype_of<T>),
                                           target.name, xs[at], ys[at], actual[at], exact[at]);
    worst_of_all = std::max(worst_of_all, worst);
  }
  return worst_of_all;
}

void measure(int count) {
  const auto f32 = arguments<float>(count);
  const auto f64 = arguments<double>(count);
  for (const Function& function : kFunctions) {
    fmt::println("{:8} f32 {:.2f} ulp, f64 {:.2f} ulp", ir::info(function.kind).name,
                 expect_within(function.f32_bound, function, f32),
                 expect_within(function.f64_bound, function, f64));
  }
}

TEST(VectorMath, StaysWithinItsErrorBounds) { measure(10'000); }

// The long run behind the documented figures.
TEST(VectorMath, DISABLED_StaysWithinItsErrorBoundsOnMillionsOfSamples) { measure(1'000'000); }

TEST(VectorMath, IsExactWhereUsersExpectIt) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  using Floats = std::vector<float>;
  for (const Target& target : supported_targets()) {
    const auto apply = [&](OpKind kind, const std::vector<Floats>& operands) {
      return map<float>({kind, DType::f32, DType::f32}, target, operands);
    };
    EXPECT_EQ(apply(OpKind::exp, {{0, -1e9, -kInfinity}}), (Floats{1, 0, 0}));
    EXPECT_EQ(apply(OpKind::sigmoid, {{0, 30, kInfinity, -200}}), (Floats{0.5, 1, 1, 0}));
    EXPECT_EQ(apply(OpKind::tanh, {{15, -kInfinity}}), (Floats{1, -1}));
    EXPECT_EQ(apply(OpKind::erf, {{5, -kInfinity}}), (Floats{1, -1}));
    EXPECT_EQ(apply(OpKind::cos, {{0}}), Floats{1});
    EXPECT_EQ(apply(OpKind::pow, {{-3, 10, 9, 2}, {3, 7, 0.5, -149}}),
              (Floats{-27, 1e7, 3, 0x1p-149}));
  }
}

}  // namespace
}  // namespace gradatim::cpu
