#include "ir/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"

namespace gradatim::ir {
namespace {

template <class T>
T compare(OpKind kind, T a, T b) {
  switch (kind) {
    case OpKind::eq: return static_cast<T>(a == b);
    case OpKind::ne: return static_cast<T>(a != b);
    case OpKind::lt: return static_cast<T>(a < b);
    case OpKind::le: return static_cast<T>(a <= b);
    default: fail("{} has no meaning on one element of this type", info(kind).name);
  }
}

// Neither branch overflows, so the far tail keeps its subnormals.
double sigmoid(double x) {
  return x >= 0 ? 1 / (1 + std::exp(-x)) : std::exp(x) / (1 + std::exp(x));
}

}  // namespace

// f64 has more than twice the precision of f32, so rounding these results to f32 gives exactly
// the f32 sum, difference, product, quotient or square root.
double apply(OpKind kind, double a, double b) {
  switch (kind) {
    case OpKind::neg: return -a;
    case OpKind::abs: return std::abs(a);
    case OpKind::floor: return std::floor(a);
    case OpKind::ceil: return std::ceil(a);
    case OpKind::round: return std::nearbyint(a);
    case OpKind::sqrt: return std::sqrt(a);
    case OpKind::exp: return std::exp(a);
    case OpKind::expm1: return std::expm1(a);
    case OpKind::log: return std::log(a);
    case OpKind::log1p: return std::log1p(a);
    case OpKind::sin: return std::sin(a);
    case OpKind::cos: return std::cos(a);
    case OpKind::tanh: return std::tanh(a);
    case OpKind::erf: return std::erf(a);
    case OpKind::sigmoid: return sigmoid(a);
    case OpKind::add: return a + b;
    case OpKind::sub: return a - b;
    case OpKind::mul: return a * b;
    case OpKind::div: return a / b;
    case OpKind::rem: return std::fmod(a, b);
    case OpKind::pow: return std::pow(a, b);
    case OpKind::atan2: return std::atan2(a, b);
    case OpKind::maximum: return std::isnan(a) || a > b ? a : b;
    case OpKind::minimum: return std::isnan(a) || a < b ? a : b;
    default: return compare(kind, a, b);
  }
}

std::int64_t apply(OpKind kind, std::int64_t a, std::int64_t b) {
  // Unsigned arithmetic wraps around, where signed would be undefined.
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const auto negated = static_cast<std::int64_t>(-x);
  switch (kind) {
    case OpKind::neg: return negated;
    case OpKind::abs: return a < 0 ? negated : a;
    case OpKind::bit_not: return ~a;
    case OpKind::add: return static_cast<std::int64_t>(x + y);
    case OpKind::sub: return static_cast<std::int64_t>(x - y);
    case OpKind::mul: return static_cast<std::int64_t>(x * y);
    case OpKind::div:
      if (b == 0) return 0;
      return b == -1 ? negated : a / b;
    case OpKind::rem: return b == 0 || b == -1 ? 0 : a % b;
    case OpKind::maximum: return std::max(a, b);
    case OpKind::minimum: return std::min(a, b);
    case OpKind::bit_and: return a & b;
    case OpKind::bit_or: return a | b;
    case OpKind::bit_xor: return a ^ b;
    default: return compare(kind, a, b);
  }
}

std::array<std::uint32_t, 2> threefry(std::uint64_t key, std::uint64_t counter) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::uint32_t kParity = 0x1bd1'1bda;
  const auto low = static_cast<std::uint32_t>(key);
  const auto high = static_cast<std::uint32_t>(key >> 32);
  const std::array keys = {low, high, low ^ high ^ kParity};

  std::uint32_t x0 = static_cast<std::uint32_t>(counter) + low;
  std::uint32_t x1 = static_cast<std::uint32_t>(counter >> 32) + high;
  for (std::uint32_t round = 0; round < 20; ++round) {
    x0 += x1;
    x1 = std::rotl(x1, kRotations[round % 8]) ^ x0;
    if (round % 4 == 3) {
      const std::uint32_t injection = (round / 4) + 1;
      x0 += keys[injection % 3];
      x1 += keys[(injection + 1) % 3] + injection;
    }
  }
  return {x0, x1};
}

double uniform(DType dtype, std::uint64_t key, std::uint64_t index) {
  const auto [x0, x1] = threefry(key, index);
  if (dtype == DType::f32) return (x0 >> 8) * 0x1p-24;
  return static_cast<double>(((std::uint64_t{x0} << 32) | x1) >> 11) * 0x1p-53;
}

}  // namespace gradatim::ir
