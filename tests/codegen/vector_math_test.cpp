// Holds the elementary functions to the bounds in docs/numerics.md, against long double.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "codegen/bare_kernels.h"

namespace gradatim::codegen {
namespace {

using ir::OpKind;
using Exact = long double;

struct Function {
  OpKind kind;
  Exact (*exact)(Exact, Exact);
  // In units in the last place.
  double f32_bound;
  double f64_bound;
};

// clang-format off
constexpr std::array<Function, 10> kFunctions = {{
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
}};
// clang-format on

// Infinite unless NaN, infinities and the sign of zero are just right.
template <class T>
double ulp_error(T actual, Exact exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded)) return std::isnan(actual) ? 0 : HUGE_VAL;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(rounded)) return HUGE_VAL;
  if (std::isinf(rounded) || exact == 0) return actual == rounded ? 0 : HUGE_VAL;
  const int exponent = std::max(std::ilogb(exact) + 1, Limits::min_exponent);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - exponent));
}

// Where a function or its algorithm changes course, with both signs and both neighbours.
template <class T>
std::vector<T> edges() {
  using Limits = std::numeric_limits<T>;
  constexpr T kPi = std::numbers::pi_v<T>;
  // Of all f32s, this lies nearest to a multiple of pi / 2.
  constexpr T kHardAngle = 0x1.f37c8ap+95;
  std::vector<T> values = {Limits::quiet_NaN()};
  for (const T edge : std::initializer_list<T>{0,
                                               Limits::min(),
                                               Limits::max(),
                                               0x1p-54,
                                               0x1p-12,
                                               0.5,
                                               1,
                                               2,
                                               3,
                                               4,
                                               20,
                                               40,
                                               104,
                                               746,
                                               0x1p23,
                                               0x1p24,
                                               std::numbers::sqrt2_v<T>,
                                               std::numbers::ln2_v<T> / 2,
                                               kPi / 2,
                                               kPi,
                                               kHardAngle,
                                               std::log(Limits::max()),
                                               std::log(Limits::min()),
                                               std::log(Limits::denorm_min())}) {
    for (const T value : {std::nextafter(edge, -Limits::infinity()), edge,
                          std::nextafter(edge, Limits::infinity())}) {
      values.insert(values.end(), {value, -value});
    }
  }
  return values;
}

// Every pair of edges, then `count` pairs from each of three distributions.
template <class T>
std::vector<std::vector<T>> arguments(int count) {
  std::vector<T> xs;
  std::vector<T> ys;
  const std::vector<T> edge_values = edges<T>();
  for (const T x : edge_values) {
    xs.insert(xs.end(), edge_values.size(), x);
    ys.insert(ys.end(), edge_values.begin(), edge_values.end());
  }
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<T> unit(-1, 1);
  const T finite_exp = -std::log(std::numeric_limits<T>::denorm_min());
  for (int i = 0; i < count; ++i) {
    xs.insert(xs.end(), {std::bit_cast<T>(static_cast<Bits>(engine())), finite_exp * unit(engine),
                         std::ldexp(unit(engine), i % 6 - 2)});
    ys.insert(ys.end(), {unit(engine), std::round(16 * unit(engine)), 64 * unit(engine)});
  }
  return {xs, ys};
}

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
}  // namespace gradatim::codegen
