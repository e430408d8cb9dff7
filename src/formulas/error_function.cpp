// The tails and the inverses of the error function. scripts/fit_special_functions.py derives the
// tables.
#include <gradatim/autodiff.h>
#include <gradatim/special.h>

#include <array>
#include <cmath>
#include <numbers>

#include "formulas/pointwise.h"

namespace gradatim {

using namespace detail;

namespace {

// (1 + 2x) erfcx(x) in powers of (x - 4) / (x + 4), for any x that is not negative.
constexpr std::array kErfcx = {
    1.2329951186255526,      -0.13962111684056228,    0.015379652102619974,
    0.06809705425466839,     -0.10103906603631811,    0.09373283499911264,
    -0.06633036581186058,    0.037167515526338006,    -0.01619773406293477,
    0.005031970069102256,    -0.0007577732435942576,  -0.0001992571524726518,
    0.00015062142608651945,  -2.4397731143023292e-05, -1.1221135665965907e-05,
    5.70657829924074e-06,    2.9173425573089733e-07,  -8.210647933297337e-07,
    7.771943241086912e-08,   1.0631817593818149e-07,  -2.0725802488181963e-08,
    -1.2338731403798444e-08, 3.2323973445082033e-09,  9.297625263709659e-10,
    -2.764120233734578e-10};
// With w = -log(1 - x^2): erfinv(x) / x in powers of w - 3, for w up to 6.
constexpr std::array kErfinvNear = {
    1.6235420064648298,      0.2416304041661583,     -0.005738135221005623,
    -0.0008361817769094964,  0.00019506132441192065, -1.2716422638199853e-05,
    -1.7480020929896479e-06, 4.499854247615572e-07,  -2.368873021118504e-08,
    -5.46717846812532e-09,   1.110799899853498e-09,  -3.1425785137828936e-11,
    -1.732952481239926e-11,  2.6990332675037463e-12, 6.449389855187572e-15,
    -5.294269265981523e-14,  6.293734713664434e-15,  2.7567170138166916e-16,
    -1.5731123503391285e-16, 1.2748590953505583e-17, 1.6568902070326583e-18,
    -3.860192377004801e-19,  5.9949571622188915e-21, 4.22831964711441e-21,
    -2.990450243272688e-22};
// erfinv(x) / (x sqrt(w)) in powers of log(w) - 2.75, for log(w) from 1.75 to 3.75.
constexpr std::array kErfinvFar = {
    0.9593838351875993,     0.024995422564458195,    -0.0048834070787209345,
    -0.0007753172667119403, 0.000794420192675044,    -0.00045267936693371935,
    0.0004484729980963764,  -0.00046953973497963005, 0.0003092219948204217,
    -1.763102929633756e-05, -0.0001853977880687041,  0.00015684710956374967,
    4.272744538787448e-06,  -9.117634533361085e-05,  4.2713038766009163e-05,
    2.9054068953181418e-05, -3.121279784710001e-05,  -4.709519472311156e-06,
    1.5164884909019754e-05, -5.971040042396803e-07,  -6.1826387679271085e-06,
    7.261879111957066e-07,  2.2288578504125522e-06,  -2.8127071306893966e-07,
    -6.651741313759915e-07, 6.320379322335886e-08,   1.3927701446793372e-07,
    -6.758803743172115e-09, -1.463702676515169e-08};
// The same in powers of log(w) - 5.25, up to 6.75, which is past the least f64.
constexpr std::array kErfinvFarthest = {
    0.9934182721202824,      0.005275936800643605,    -0.0019863841602517376,
    0.000445511815170062,    -5.7434258455110815e-05, 7.776097564494252e-07,
    1.621724297785143e-06,   -4.6798687490921876e-07, 8.300107700356932e-08,
    -1.0396382993332295e-08, 7.548868486366692e-10,   4.540038618755008e-11,
    -2.932868263572494e-11,  6.5678853398649085e-12,  -1.0374878229838214e-12,
    1.0538014929979671e-13,  6.286570873605377e-15,   -3.4807076781857826e-15};

Tensor positive_erfcx(const Tensor& x) {
  const Tensor scaled = polynomial(1 - 8 / (x + 4), kErfcx);
  return 0.5 * scaled / (x + 0.5);
}

// exp(sign x^2) for x that is not negative. The exponential would magnify the rounding of x^2, so
// that is split into an exact square and a small rest.
Tensor exp_of_square(const Tensor& x, int sign) {
  const Tensor bounded = where(x > 30, 30, x);
  const Tensor head = stop_gradient(floor(bounded * 0x1p16) * 0x1p-16);
  const Tensor rest = bounded - head;
  const Tensor large = exp(sign * square(head));
  return large * exp(sign * rest * (bounded + head));
}

Tensor positive_erfc(const Tensor& x) {
  const Tensor gaussian = exp_of_square(x, -1);
  return gaussian * positive_erfcx(x);
}

// erfinv(x), given 1 - x^2 as well, which the caller can have with no cancellation. Where that is
// below e^-42, `reaches_far` must be true.
Tensor inverse_erf(const Tensor& x, const Tensor& complement, bool reaches_far) {
  const Tensor is_end = complement == 0;
  const Tensor w = -log(where(is_end, 1, complement));
  const Tensor is_near = w < 6;
  const Tensor near = polynomial(where(is_near, w, 3) - 3, kErfinvNear);
  const Tensor far_w = where(is_near, 6, w);
  const Tensor v = log(far_w);
  Tensor far = polynomial(v - 2.75, kErfinvFar);
  if (reaches_far) {
    const Tensor farthest = polynomial(v - 5.25, kErfinvFarthest);
    far = where(v > 3.75, farthest, far);
  }
  return x * where(is_end, HUGE_VAL, where(is_near, near, far * sqrt(far_w)));
}

}  // namespace

Tensor erfc(const Input& x) {
  return in_f64("erfc", x, [](const Tensor& v) {
    const Tensor tail = positive_erfc(magnitude(v));
    const Tensor is_negative = v < 0;
    return where(is_negative, 2 - tail, tail);
  });
}

Tensor erfcx(const Input& x) {
  return in_f64("erfcx", x, [](const Tensor& v) {
    const Tensor is_negative = v < 0;
    const Tensor tail = positive_erfcx(magnitude(v));
    // Once the result overflows, so does the derivative, which the formula would make NaN.
    const Tensor overflows = v < -26.63;
    const Tensor growth = 2 * exp_of_square(where(is_negative & ~overflows, -v, 0), 1);
    const Tensor finite = where(is_negative, growth - tail, tail);
    return where(overflows, v * where(overflows, -HUGE_VAL, 0), finite);
  });
}

Tensor erfinv(const Input& x) {
  return in_f64("erfinv", x, [](const Tensor& v) {
    const Tensor below = 1 - v;
    return inverse_erf(v, below * (1 + v), /*reaches_far=*/false);
  });
}

Tensor log_ndtr(const Input& x) {
  return in_f64("log_ndtr", x, [](const Tensor& v) {
    const Tensor t = magnitude(v) / std::numbers::sqrt2;
    const Tensor half_tail = positive_erfcx(t) / 2;
    const Tensor upper = log1p(-(exp_of_square(t, -1) * half_tail));
    const Tensor is_negative = v < 0;
    const Tensor exponent = square(where(is_negative, v, 0)) / 2;
    return where(is_negative, log(where(is_negative, half_tail, 1)) - exponent, upper);
  });
}

Tensor ndtri(const Input& p) {
  return in_f64("ndtri", p, [](const Tensor& v) {
    const Tensor above = 1 - v;
    const Tensor complement = 4 * v * above;
    return std::numbers::sqrt2 * inverse_erf(2 * v - 1, complement, /*reaches_far=*/true);
  });
}

}  // namespace gradatim
