// Arguments for elementary functions, and the error of their results.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>
#include <vector>

namespace gradatim::cpu {

using Exact = long double;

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

}  // namespace gradatim::cpu
