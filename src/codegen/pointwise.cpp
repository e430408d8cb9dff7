#include "codegen/pointwise.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "codegen/lanes.h"
#include "codegen/vector_math.h"

namespace gradatim::codegen {
namespace {

// On a CPU, conversions of the 16-bit floats are integer code, which every processor runs alike.

// What to add to an f16's exponent, once in place in an f32, to change its bias.
constexpr std::int32_t kRebias = (127 - 15) << 23;
constexpr std::int32_t kF16Infinity = 0x7c00;
constexpr std::int32_t kF16NaN = 0x7e00;
constexpr std::int32_t kBf16NaN = 0x7fc0;

// Drops the low `count` bits, rounding halves to even.
Lanes round_off(Lanes bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

Lanes widen_bf16(Lanes x) { return bit_cast(cast(x, DType::i32) << 16, DType::f32); }

Lanes narrow_to_bf16(Lanes x) {
  if (has_native_halves(x)) return native_narrow(x, DType::bf16);
  return cast(select(is_nan(x), kBf16NaN, round_off(bit_cast(x, DType::i32), 16)), DType::bf16);
}

Lanes widen_f16(Lanes x) {
  if (has_native_halves(x)) return native_widen_f16(x);
  const Lanes bits = cast(x, DType::i32);
  const Lanes magnitude = bits & 0x7fff;
  const Lanes normal = (magnitude << 13) + kRebias;
  const Lanes subnormal = bit_cast(cast(magnitude, DType::f32) * 0x1p-24, DType::i32);
  const Lanes wide = select(magnitude < 0x400, subnormal,
                            select(magnitude < kF16Infinity, normal, normal + kRebias));
  return bit_cast(wide | ((bits & 0x8000) << 16), DType::f32);
}

Lanes narrow_to_f16(Lanes x) {
  if (has_native_halves(x)) return native_narrow(x, DType::f16);
  const Lanes normal = at_most(round_off(bit_cast(abs(x), DType::i32) - kRebias, 13), kF16Infinity);
  // f32s near 0.5 are spaced as f16's subnormals are, so the addition does the rounding.
  const Lanes subnormal = bit_cast(abs(x) + 0.5, DType::i32) - std::bit_cast<std::int32_t>(0.5F);
  const Lanes magnitude = select(is_nan(x), kF16NaN, select(abs(x) < 0x1p-14, subnormal, normal));
  return cast(magnitude | ((bit_cast(x, DType::i32) >> 16) & 0x8000), DType::f16);
}

// LLVM's own saturating conversion goes lane by lane on x86.
template <class Integer>
Lanes saturate(Lanes x) {
  constexpr Integer kMin = std::numeric_limits<Integer>::min();
  constexpr Integer kMax = std::numeric_limits<Integer>::max();
  // Where kMax is no float, it rounds up to the first that is out of range.
  const Lanes bounded =
      select(x <= kMin, kMin, select(x >= kMax, kMax, cast(x, dtype_of<Integer>)));
  return select(is_nan(x), 0, bounded);
}

Lanes convert(Lanes x, DType to) {
  if (x.dtype() == to) return x;
  if (is_half(x.dtype())) x = x.dtype() == DType::f16 ? widen_f16(x) : widen_bf16(x);
  const bool floating = is_floating(x.dtype());
  switch (to) {
    case DType::boolean: return x != 0;
    case DType::u8: return floating ? saturate<std::uint8_t>(x) : cast(x, to);
    case DType::i32: return floating ? saturate<std::int32_t>(x) : cast(x, to);
    case DType::i64: return floating ? saturate<std::int64_t>(x) : cast(x, to);
    case DType::f16: return narrow_to_f16(cast(x, DType::f32));
    case DType::bf16: return narrow_to_bf16(cast(x, DType::f32));
    default: return cast(x, to);
  }
}

// Processors trap on a divisor of 0, and on the least integer over -1. Those lanes divide by 1.
Lanes harmless_divisor(Lanes b) {
  return select(b.dtype() == DType::u8 ? b == 0 : (b == 0) | (b == -1), 1, b);
}

Lanes divide(Lanes a, Lanes b) {
  if (is_floating(a.dtype())) return a / b;
  const Lanes divisor = harmless_divisor(b);
  // For both 0 and -1, the product is the quotient wanted.
  return select(divisor == b, a / divisor, a * b);
}

Lanes remainder(Lanes a, Lanes b) { return a % (is_floating(a.dtype()) ? b : harmless_divisor(b)); }

// `bound` is at_least or at_most, which pass on a NaN only in their first operand. A constant goes
// second, where its test for NaN folds away.
Lanes extreme(Lanes (*bound)(Lanes, Operand), Lanes a, Lanes b) {
  if (a.is_constant()) std::swap(a, b);
  // LLVM would merge the two selections, and a running maximum would wait for three instructions.
  return select(is_nan(b), b, fenced(bound(a, b)));
}

Lanes apply(ir::OpKind kind, std::span<const Lanes> operands, DType to) {
  using ir::OpKind;
  const Lanes x = operands.front();
  const Lanes y = operands[operands.size() > 1 ? 1 : 0];
  switch (kind) {
    case OpKind::convert: return convert(x, to);
    case OpKind::neg: return -x;
    case OpKind::abs: return abs(x);
    case OpKind::floor: return floor(x);
    case OpKind::ceil: return ceil(x);
    case OpKind::round: return round_to_even(x);
    case OpKind::sqrt: return sqrt(x);
    case OpKind::exp: return exp(x);
    case OpKind::expm1: return expm1(x);
    case OpKind::log: return log(x);
    case OpKind::log1p: return log1p(x);
    case OpKind::sin: return sin(x);
    case OpKind::cos: return cos(x);
    case OpKind::tanh: return tanh(x);
    case OpKind::erf: return erf(x);
    case OpKind::sigmoid: return sigmoid(x);
    case OpKind::bit_not: return ~x;
    case OpKind::add: return x + y;
    case OpKind::sub: return x - y;
    case OpKind::mul: return x * y;
    case OpKind::div: return divide(x, y);
    case OpKind::rem: return remainder(x, y);
    case OpKind::pow: return pow(x, y);
    case OpKind::atan2: return atan2(x, y);
    case OpKind::maximum:
      return has_native_extremes(x) ? native_maximum(x, y) : extreme(at_least, x, y);
    case OpKind::minimum:
      return has_native_extremes(x) ? native_minimum(x, y) : extreme(at_most, x, y);
    case OpKind::bit_and: return x & y;
    case OpKind::bit_or: return x | y;
    case OpKind::bit_xor: return x ^ y;
    case OpKind::eq: return x == y;
    case OpKind::ne: return x != y;
    case OpKind::lt: return x < y;
    case OpKind::le: return x <= y;
    case OpKind::select: return select(x, y, operands.back());
    default: fail("internal error: {} has no pointwise code", ir::info(kind).name);
  }
}

using Words = std::array<Lanes, 2>;

Words low_and_high(Lanes x) { return {cast(x, DType::i32), cast(x >> 32, DType::i32)}; }

// Threefry-2x32 with 20 rounds: Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
Words threefry(const Words& key, const Words& counter) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::int32_t kParity = 0x1bd11bda;
  const std::array schedule = {key[0], key[1], key[0] ^ key[1] ^ kParity};
  Lanes x0 = counter[0] + key[0];
  Lanes x1 = counter[1] + key[1];
  for (int round = 1; round <= 20; ++round) {
    x0 = x0 + x1;
    x1 = funnel_shift_left(x1, x1, kRotations.at((round - 1) % 8)) ^ x0;
    if (round % 4 == 0) {
      const int injection = round / 4;
      x0 = x0 + schedule.at(injection % 3);
      x1 = x1 + (schedule.at((injection + 1) % 3) + injection);
    }
  }
  return {x0, x1};
}

}  // namespace

llvm::Value* emit_pointwise(llvm::IRBuilderBase& builder, ir::OpKind kind, DType from, DType to,
                            std::span<llvm::Value* const> operands) {
  std::vector<Lanes> lanes;
  for (llvm::Value* operand : operands) {
    const bool condition = kind == ir::OpKind::select && lanes.empty();
    lanes.emplace_back(builder, operand, condition ? DType::boolean : from);
  }
  return apply(kind, lanes, to).value();
}

llvm::Value* emit_random(llvm::IRBuilderBase& builder, DType dtype, llvm::Value* key,
                         llvm::Value* index) {
  const Lanes counter(builder, index, DType::i64);
  const auto [low, high] = low_and_high({builder, key, DType::i64});
  const auto [x0, x1] =
      threefry({splat(low, counter), splat(high, counter)}, low_and_high(counter));
  if (dtype == DType::f32) return (cast(x0 >> 8, dtype) * 0x1p-24).value();
  const Lanes joined = (cast(x0, DType::i64) << 32) | (cast(x1, DType::i64) & 0xffffffff);
  return (cast(joined >> 11, dtype) * 0x1p-53).value();
}

}  // namespace gradatim::codegen
