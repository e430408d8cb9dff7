// The modified Bessel functions of the first kind, by their power series and asymptotic series.
#include <gradatim/special.h>

#include <cmath>
#include <numbers>

#include "formulas/pointwise.h"

namespace gradatim {

using namespace detail;

namespace {

// With these many terms, both series are exact in f64 where they meet.
constexpr double kSeriesMeet = 20;
constexpr int kPowerTerms = 36;
constexpr int kAsymptoticTerms = 24;

Tensor power_series(int order, const Tensor& x) {
  std::vector<double> terms = {1};
  for (int k = 1; k < kPowerTerms; ++k) terms.push_back(terms.back() / (4 * k * (k + order)));
  const Tensor series = polynomial(square(x), terms);
  return order == 0 ? series : x / 2 * series;
}

// Without its factor exp(x).
Tensor asymptotic_series(int order, const Tensor& x) {
  std::vector<double> terms = {std::numbers::inv_sqrtpi / std::numbers::sqrt2};
  for (int k = 1; k < kAsymptoticTerms; ++k)
    terms.push_back(terms.back() * ((2 * k - 1) * (2 * k - 1) - 4 * order * order) / (8 * k));
  const Tensor series = polynomial(1 / x, terms);
  return series / sqrt(x);
}

Tensor bessel(std::string_view name, const Input& x, int order, bool is_scaled) {
  return in_f64(name, x, [=](const Tensor& v) {
    const Tensor size = abs(v);
    const Tensor is_far = size > kSeriesMeet;
    const Tensor small = where(is_far, 0, v);
    const Tensor large = where(is_far, size, kSeriesMeet);
    Tensor near = power_series(order, small);
    Tensor far = asymptotic_series(order, large);
    if (is_scaled) {
      near = near * exp(-abs(small));
    } else {
      // In two factors, since the result stays finite a little further than exp does.
      const Tensor root = exp(large / 2);
      far = far * root * root;
      far = where(size == HUGE_VAL, HUGE_VAL, far);
    }
    if (order == 1) far = far * sign(v);
    return where(is_far, far, near);
  });
}

}  // namespace

Tensor i0(const Input& x) { return bessel("i0", x, 0, /*is_scaled=*/false); }
Tensor i1(const Input& x) { return bessel("i1", x, 1, /*is_scaled=*/false); }
Tensor i0e(const Input& x) { return bessel("i0e", x, 0, /*is_scaled=*/true); }
Tensor i1e(const Input& x) { return bessel("i1e", x, 1, /*is_scaled=*/true); }

}  // namespace gradatim
