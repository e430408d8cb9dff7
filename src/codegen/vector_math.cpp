#include "codegen/vector_math.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <span>

namespace gradatim::codegen {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Coefficients from scripts/fit_polynomials.py, lowest degree first.

// (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2.
constexpr std::array kExp32 = {0.5, 0.166665405, 0.0416664779, 0.00836684275, 0.00139337149};
constexpr std::array kExp64 = {0.5,
                               0.16666666666666677,
                               0.04166666666666668,
                               0.008333333333321421,
                               0.0013888888888877427,
                               0.0001984126988666152,
                               2.4801587340687264e-05,
                               2.7557243661925588e-06,
                               2.7557259117012546e-07,
                               2.510923149436572e-08,
                               2.0919536841426014e-09};
// (2 atanh(s) - 2 s) / s^3 in powers of s^2, for |s| <= 3 - 2 sqrt(2).
constexpr std::array kLog32 = {0.666667819, 0.399769813, 0.29884991};
constexpr std::array kLog64 = {0.6666666666666737,  0.39999999999397445, 0.28571428745996863,
                               0.22222198213077984, 0.18183582853289504, 0.15313576213346528,
                               0.14800731001529535};
// (atan(r) - r) / r^3 in powers of r^2, for |r| <= 1 / 2.
constexpr std::array kAtan32 = {-0.3333323, 0.199940845, -0.141734555, 0.101530984, -0.0512179621};
constexpr std::array kAtan64 = {-0.3333333333333331,  0.19999999999992635,   -0.14285714284910192,
                                0.11111111066428682,  -0.09090907615596884,  0.07692276188497078,
                                -0.06666209084514126, 0.05877695309127961,   -0.05229417389451318,
                                0.04587304380953037,  -0.037068883058935596, 0.02358740602442868,
                                -0.008325065145661724};
// sin(r) / r in powers of r^2, for |r| <= pi / 2. Evaluated in f64 for results in f32.
constexpr std::array kSin = {0.9999999999829446,    -0.1666666661685729,
                             0.008333330975235153,  -0.00019840861259070742,
                             2.752527180086412e-06, -2.3889222387053893e-08};
// erf(x) / x - 1 in powers of x^2, for |x| <= 1.
constexpr std::array kErfNear32 = {0.128379166,  -0.376126289,    0.112836182,   -0.0268551242,
                                   0.0051907259, -0.000803065428, 7.91990169e-05};
// log(erfc(1 + t)) for 0 <= t <= 3.
constexpr std::array kErfFar32 = {-1.84960556,   -2.63896537,    -0.84313035,   -0.0414617173,
                                  0.00983395986, -0.00178881921, 0.000176699672};
// 1 / (2 pi) in fixed point; the first word is the whole part.
constexpr std::array<std::uint64_t, 5> kTurnsPerRadian = {0, 0x28be60db9391054a, 0x7f09d5f47d4d3770,
                                                          0x36d8a5664f10e410, 0x7f9458eaf7aef158};

// ln(2) in two parts, the first so short that its product with any exponent is exact.
constexpr double kLn2High = 0x1.62ep-1;
constexpr double kLn2Low = 3.1946184945309415e-05;
// Likewise pi / 4, for multiples up to 4.
constexpr double kOctantHigh = 0x1.921fbp-1;
constexpr double kOctantLow = 1.5695823932524066e-07;

// What the algorithms need to know of f32 or f64.
struct Format {
  DType bits;
  int fraction_bits;
  int bias;
  std::span<const double> exp;
  std::span<const double> log;
  std::span<const double> atan;
  // Beyond these, e^x rounds to 0 or to infinity.
  double exp_underflow;
  double exp_overflow;
};

constexpr Format kF32 = {.bits = DType::i32,
                         .fraction_bits = 23,
                         .bias = 127,
                         .exp = kExp32,
                         .log = kLog32,
                         .atan = kAtan32,
                         .exp_underflow = -104,
                         .exp_overflow = 89};
constexpr Format kF64 = {.bits = DType::i64,
                         .fraction_bits = 52,
                         .bias = 1023,
                         .exp = kExp64,
                         .log = kLog64,
                         .atan = kAtan64,
                         .exp_underflow = -746,
                         .exp_overflow = 710};

const Format& format_of(Lanes x) { return x.dtype() == DType::f32 ? kF32 : kF64; }
Lanes bits_of(Lanes x) { return bit_cast(x, format_of(x).bits); }

// 2^n as `dtype`, for an integer n in the range of normal exponents.
Lanes power_of_two(Lanes n, DType dtype) {
  const Format& format = dtype == DType::f32 ? kF32 : kF64;
  return bit_cast((n + format.bias) << format.fraction_bits, dtype);
}

// x = n ln(2) + rest, with |rest| <= ln(2) / 2.
struct ExpReduction {
  Lanes n;
  Lanes n_as_integer;
  Lanes rest;
};

ExpReduction reduce_for_exp(Lanes x) {
  // Adding this rounds to a whole number, and leaves that number in the low bits of the sum.
  const Lanes rounder = constant(x, std::ldexp(1.5, format_of(x).fraction_bits));
  const Lanes sum = mul_add(x, std::numbers::log2e, rounder);
  const Lanes n = sum - rounder;
  return {.n = n,
          .n_as_integer = bits_of(sum) - bits_of(rounder),
          .rest = mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x))};
}

// e^x, for x up to Format::exp_overflow.
Lanes bounded_exp(Lanes x) {
  // Processors underflow slowly, and masked scores are common: those lanes compute e^0 instead.
  const Lanes vanishes = x < format_of(x).exp_underflow;
  const auto [n, n_as_integer, r] = reduce_for_exp(select(vanishes, 0, x));
  const Lanes exp_r = mul_add(mul_add(polynomial(r, format_of(x).exp), r, 1), r, 1);
  if (has_native_scale(x)) return select(vanishes, 0, native_scale(exp_r, n));

  // 2^n itself may be out of range.
  const Lanes half = signed_shift_right(n_as_integer, 1);
  return select(
      vanishes, 0,
      exp_r * power_of_two(half, x.dtype()) * power_of_two(n_as_integer - half, x.dtype()));
}

// (e^x - 1) / 2, for x from -40 to Format::exp_overflow. The halving keeps 2^n in range.
Lanes half_expm1(Lanes x) {
  const auto [n, n_as_integer, r] = reduce_for_exp(x);
  const Lanes expm1_r = mul_add(r * r, polynomial(r, format_of(x).exp), r);
  const Lanes scale = power_of_two(n_as_integer - 1, x.dtype());
  return mul_add(scale, expm1_r, scale - 0.5);
}

// `y`, a function of x that is x to within rounding near 0. Keeps -0 and subnormals exact.
Lanes identity_near_zero(Lanes x, Lanes y) { return select(abs(x) < 0x1p-54, x, y); }

// log(x) + correction, for a correction below the rounding error of 1.
Lanes corrected_log(Lanes x, Operand correction) {
  const Format& format = format_of(x);
  const Lanes subnormal = x < std::ldexp(1, 1 - format.bias);
  const Lanes bits = bits_of(select(subnormal, x * std::ldexp(1, format.fraction_bits), x));

  // x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Lanes exponent = signed_shift_right(bits - bits_of(constant(x, std::numbers::sqrt2 / 2)),
                                            format.fraction_bits);
  const Lanes f = bit_cast(bits - (exponent << format.fraction_bits), x.dtype()) - 1;
  const Lanes scaled_k = cast(cast(exponent, DType::i32), x.dtype());
  const Lanes k = select(subnormal, scaled_k - format.fraction_bits, scaled_k);

  // log(1 + f) = 2 atanh(s) = 2 s + s tail, and 2 s = f - s f. Small terms are added first.
  const Lanes s = f / (2 + f);
  const Lanes tail = s * s * polynomial(s * s, format.log);
  const Lanes small = mul_add(s, tail - f, mul_add(k, kLn2Low, correction));
  const Lanes y = mul_add(k, kLn2High, f + small);

  const Lanes special = select(x == 0, -kInfinity, select(x < 0, kNaN, x));
  return select((x > 0) & (x < kInfinity), y, special);
}

// |x| / (2 pi) modulo 1, in units of 2^-64, for any finite f32 (Payne and Hanek's method).
Lanes turns(Lanes x) {
  // |x| = m 2^e. Bits of 1 / (2 pi) worth 2^-e or more add only whole turns, so skip to the rest.
  const Lanes bits = cast(bits_of(abs(x)), DType::i64);
  const Lanes m = (bits & 0x7fffff) | 0x800000;
  const Lanes e = (bits >> kF32.fraction_bits) - (kF32.bias + kF32.fraction_bits);
  // Angles below 2^-41 come out too large, but too small still to show in a cosine.
  const Lanes skip = at_least(e + 64, 0);
  const auto word = [&](int i) {
    return select(
        skip < 64, kTurnsPerRadian.at(i),
        select(skip < 128, constant(skip, kTurnsPerRadian.at(i + 1)), kTurnsPerRadian.at(i + 2)));
  };
  const Lanes high = funnel_shift_left(word(0), word(1), skip);
  const Lanes low = funnel_shift_left(word(1), word(2), skip);
  return m * high + ((m * (low >> 32)) >> 32);
}

constexpr std::int64_t kQuarterTurn = std::int64_t{1} << 62;

// The f32 sine of an angle as turns() gives it.
Lanes sin_of_turns(Lanes angle) {
  // Doubling wraps around at half a turn, and half a turn changes only the sign.
  const Lanes r = cast(angle << 1, DType::f64) * std::ldexp(std::numbers::pi, -64);
  const Lanes y = cast(r * polynomial(r * r, kSin), DType::f32);
  return select(angle + kQuarterTurn < 0, -y, y);
}

}  // namespace

Lanes polynomial(Lanes x, std::span<const double> coefficients) {
  Lanes sum = constant(x, coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) sum = mul_add(sum, x, coefficients[i]);
  return sum;
}

Lanes exp(Lanes x) { return bounded_exp(at_most(x, format_of(x).exp_overflow)); }

Lanes expm1(Lanes x) {
  const Lanes bounded = at_least(at_most(x, format_of(x).exp_overflow), -40);
  return identity_near_zero(x, 2 * half_expm1(bounded));
}

// Adding -0 changes nothing, which LLVM knows.
Lanes log(Lanes x) { return corrected_log(x, -0.0); }

Lanes log1p(Lanes x) {
  const Lanes sum = 1 + x;
  const Lanes lost = x - (sum - 1);
  return identity_near_zero(x, corrected_log(sum, lost / sum));
}

Lanes tanh(Lanes x) {
  const Lanes t = half_expm1(2 * at_most(abs(x), 20));
  return identity_near_zero(x, copy_sign(t / (t + 1), x));
}

Lanes sigmoid(Lanes x) {
  const Lanes e = bounded_exp(-abs(x));
  return select(x < 0, e, 1) / (1 + e);
}

Lanes atan2(Lanes y, Lanes x) {
  // Reflections bring the point to (run, rise), which is on or below the diagonal.
  const Lanes is_steep = abs(y) > abs(x);
  const Lanes is_left = bits_of(x) < 0;
  const Lanes rise = select(is_steep, abs(x), abs(y));
  const Lanes run = select(is_steep, abs(y), abs(x));

  // Near the diagonal the angle is measured from it. Halving keeps the sum finite.
  const Lanes is_near = (rise + rise > run) | (rise == kInfinity);
  const Lanes scale = select(run > 1, 0.5, constant(x, 1));
  const Lanes slope = select(is_near, (rise - run) * scale, rise) /
                      select(is_near, mul_add(rise, scale, run * scale), run);
  const Lanes r = select(rise == run, 0, select(is_steep ^ is_left, -slope, slope));

  // The angle is octants * pi / 4 + atan(r). Small terms are added first.
  const Lanes axis = select(is_steep, 2, select(is_left, 4, constant(x, 0)));
  const Lanes octants = select(is_near, select(is_left, 3, constant(x, 1)), axis);
  const Lanes small =
      mul_add(r * r * r, polynomial(r * r, format_of(x).atan), octants * kOctantLow);
  return copy_sign(mul_add(octants, kOctantHigh, r + small), y);
}

Lanes erf(Lanes x) {
  if (x.dtype() == DType::f64) return call_per_lane("erf", {x});
  const Lanes magnitude = at_most(abs(x), 4);
  const Lanes near = mul_add(magnitude, polynomial(magnitude * magnitude, kErfNear32), magnitude);
  const Lanes far = 1 - bounded_exp(polynomial(magnitude - 1, kErfFar32));
  return copy_sign(select(magnitude < 1, near, far), x);
}

Lanes sin(Lanes x) {
  if (x.dtype() == DType::f64) return call_per_lane("sin", {x});
  const Lanes of_magnitude = sin_of_turns(turns(x));
  const Lanes y = select(abs(x) < 0x1p-12, x, select(x < 0, -of_magnitude, of_magnitude));
  return select(abs(x) < kInfinity, y, kNaN);
}

Lanes cos(Lanes x) {
  if (x.dtype() == DType::f64) return call_per_lane("cos", {x});
  return select(abs(x) < kInfinity, sin_of_turns(turns(x) + kQuarterTurn), kNaN);
}

Lanes pow(Lanes x, Lanes y) {
  if (x.dtype() == DType::f64) return call_per_lane("pow", {x, y});
  // The logarithm's error grows by up to 100 times in the exponential; f64 has the bits to spare.
  const Lanes magnitude =
      cast(exp(cast(y, DType::f64) * log(cast(abs(x), DType::f64))), DType::f32);

  // From 2^24 on, every f32 is even.
  const Lanes small_y = select(abs(y) < 0x1p24, y, 0);
  const Lanes whole_y = cast(small_y, DType::i32);
  const Lanes odd = (whole_y & 1) == 1;
  const Lanes fractional = cast(whole_y, DType::f32) != small_y;

  const Lanes with_sign = select(odd & ~fractional, copy_sign(magnitude, x), magnitude);
  const Lanes complex = fractional & (x < 0) & (x > -kInfinity);
  const Lanes one = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == kInfinity));
  return select(one, 1, select(complex, kNaN, with_sign));
}

}  // namespace gradatim::codegen
