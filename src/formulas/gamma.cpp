// The logarithm of the gamma function, and its derivatives. scripts/fit_special_functions.py
// derives the tables that are not series.
#include <gradatim/autodiff.h>
#include <gradatim/special.h>

#include <array>
#include <cmath>
#include <numbers>

#include "formulas/pointwise.h"
#include "tensor/primitives.h"

namespace gradatim {

using namespace detail;

namespace {

// lgamma(2 + t) / t, for |t| up to 1/2.
constexpr std::array kLogGamma = {
    0.42278433509846713,     0.32246703342411326,   -0.0673523010531981,     0.02058080842778038,
    -0.0073855510286719986,  0.002890510331034267,  -0.0011927539118428156,  0.0005096695154115458,
    -0.00022315475400520507, 9.945767355819498e-05, -4.49263133791557e-05,   2.0505590755833454e-05,
    -9.438715099211532e-06,  4.38470440459836e-06,  -2.0439048107029907e-06, 9.200527894968101e-07,
    -4.3252393445604814e-07, 2.78740805211359e-07,  -1.3219945666117874e-07};
// sin(pi t) / t in powers of t^2 - 1/8, for |t| up to 1/2.
constexpr std::array kSinPi = {
    2.534324262661598,      -4.557629442461073,      2.332998758213981,
    -0.5593251868104976,    0.07764717237241964,     -0.007027808533771898,
    0.00044747103617065145, -2.1133714397803598e-05, 7.697826768224191e-07};
// The Bernoulli numbers B2, B4, ..., B16.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on, asymptotic series with those numbers are exact in f64.
constexpr int kAsymptotic = 10;
// The factorials of higher orders come close to overflowing.
constexpr int kMaxOrder = 100;

// From the nearest integer, which is exact.
Tensor offset_of(const Tensor& x) { return x - stop_gradient(round(x)); }

Tensor sin_pi(const Tensor& t) { return t * polynomial(square(t) - 0.125, kSinPi); }

Tensor stirling(const Tensor& x) {
  std::vector<double> series;
  for (int k = 2; const double number : kBernoulli) {
    series.push_back(number / (k * (k - 1)));
    k += 2;
  }
  const Tensor inverse = 1 / x;
  const Tensor tail = inverse * polynomial(square(inverse), series);
  const Tensor shifted = x - 0.5;
  return shifted * (log(x) - 1) + (std::log(2 * std::numbers::pi) - 1) / 2 + tail;
}

// For x from -1/2 to kAsymptotic. The recurrence leads from 2 + t to x, so the zeros at 1 and 2
// come out with no cancellation.
Tensor small_lgamma(const Tensor& x) {
  const Tensor nearest = stop_gradient(round(x));
  const Tensor t = x - nearest;
  Tensor factors = ones_like(x);
  for (int k = 2; k < kAsymptotic; ++k) {
    const Tensor is_passed = nearest > k;
    factors = factors * where(is_passed, t + k, 1);
  }
  const Tensor is_below_two = nearest < 2;
  const Tensor logs = log(where(is_below_two, t + 1, factors));
  const Tensor is_below_one = nearest < 1;
  const Tensor pole = log(where(is_below_one, magnitude(t), 1));
  const Tensor near_two = t * polynomial(t, kLogGamma);
  return near_two + where(is_below_two, -logs, logs) - pole;
}

// By squaring, where `pow` would call the C library for each element.
Tensor power(Tensor base, int exponent) {
  Tensor result = ones_like(base);
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = result * base;
    base = square(base);
  }
  return result;
}

// For x that is not negative: the recurrence up to x + kAsymptotic, then the asymptotic series.
Tensor positive_polygamma(int order, const Tensor& x) {
  // Term k of the series is B(2k) (2k + order - 1)! / ((2k)! order!).
  std::vector<double> series;
  double ratio = 0.5 * (order + 1);
  for (int k = 2; const double number : kBernoulli) {
    series.push_back(number * ratio);
    ratio *= static_cast<double>((k + order) * (k + order + 1)) / ((k + 1) * (k + 2));
    k += 2;
  }
  const Tensor far = x + kAsymptotic;
  const Tensor inverse = 1 / far;
  const Tensor leading_power = power(inverse, order);
  const Tensor tail = leading_power * inverse;
  Tensor total = tail * (0.5 + inverse * polynomial(square(inverse), series));
  total = order == 0 ? total - log(far) : total + leading_power / order;
  // Not x + 0, which would lose the sign of a zero.
  for (int k = kAsymptotic - 1; k >= 0; --k)
    total = total + power(1 / (k > 0 ? x + k : x), order + 1);
  return total * ((order % 2 == 0 ? -1 : 1) * std::tgamma(order + 1));
}

// The derivative of that order of pi cot(pi t), which is a polynomial in the cotangent.
Tensor cotangent_derivative(int order, const Tensor& t) {
  std::vector<double> terms = {0, std::numbers::pi};
  for (int n = 0; n < order; ++n) {
    std::vector<double> next(terms.size() + 1);
    for (std::size_t k = 1; k < terms.size(); ++k) {
      const double term = -std::numbers::pi * static_cast<double>(k) * terms[k];
      next[k - 1] += term;
      next[k + 1] += term;
    }
    terms = std::move(next);
  }
  const Tensor cosine = sin_pi(0.5 - abs(t));
  return polynomial(cosine / sin_pi(t), terms);
}

Tensor any_polygamma(int order, const Tensor& x) {
  const Tensor is_negative = x < 0;
  const Tensor direct = positive_polygamma(order, where(is_negative, 1 - x, x));
  const Tensor t = offset_of(where(is_negative, x, 0.25));
  const Tensor periodic = cotangent_derivative(order, t);
  const Tensor reflected = (order % 2 == 0 ? direct : -direct) - periodic;
  // A pole of digamma has both signs.
  return where(is_negative, order == 0 ? where(t == 0, NAN, reflected) : reflected, direct);
}

}  // namespace

Tensor lgamma(const Input& x) {
  return in_f64("lgamma", x, [](const Tensor& v) {
    const Tensor is_reflected = v < -0.5;
    const Tensor y = where(is_reflected, 1 - v, v);
    const Tensor is_small = y < kAsymptotic;
    const Tensor small = small_lgamma(where(is_small, y, 2));
    const Tensor direct = where(is_small, small, stirling(where(is_small, kAsymptotic, y)));
    const Tensor sine = sin_pi(offset_of(where(is_reflected, v, 0.25)));
    const Tensor reflected = -log(magnitude(sine) / std::numbers::pi) - direct;
    const Tensor is_infinite = y == HUGE_VAL;
    return where(is_infinite, HUGE_VAL, where(is_reflected, reflected, direct));
  });
}

Tensor digamma(const Input& x) {
  const Call call("digamma", x.site);
  return polygamma(0, x);
}

Tensor polygamma(int order, const Input& x) {
  return in_f64("polygamma", x, [order](const Tensor& v) {
    if (order < 0 || order > kMaxOrder)
      reject("the order is {}, but must be from 0 to {}", order, kMaxOrder);
    return any_polygamma(order, v);
  });
}

}  // namespace gradatim
