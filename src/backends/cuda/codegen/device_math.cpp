#include "backends/cuda/codegen/device_math.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include <array>
#include <limits>
#include <numbers>
#include <vector>

#include "codegen/vector_math.h"

namespace gradatim::cuda {
namespace {

using codegen::Lanes;
using codegen::Operand;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int kFractionBits = 52;
constexpr int kBias = 1023;

// Coefficients from scripts/fit_polynomials.py, lowest degree first.

// (sin(r) - r) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4 in powers of r^2, for |r| <= pi / 4.
constexpr std::array kSinTail = {-0.1666666666666663,     0.008333333333321973,
                                 -0.00019841269829520535, 2.7557313606949655e-06,
                                 -2.5050746425385666e-08, 1.5896187640408286e-10};
constexpr std::array kCosTail = {0.041666666666666595,  -0.0013888888888873457,
                                 2.480158728911521e-05, -2.7557314256935547e-07,
                                 2.087571142445913e-09, -1.1359080712550331e-11};
// erf(x) / x - 1 in powers of x^2, for |x| <= 1.
constexpr std::array kErfNear = {
    0.1283791670955126,      -0.37612638903183876,    0.11283791670958783,
    -0.026866170645631897,   0.00522397762924565,     -0.0008548327199358272,
    0.00012055338161400656,  -1.4925748180206354e-05, 1.6463247307130268e-06,
    -1.6372371891698225e-07, 1.4798357234369911e-08,  -1.1876555591839105e-09,
    6.762801638832501e-11};
// log(erfc(1 + t)) for 0 <= t <= 5.
constexpr std::array kErfFar = {
    -1.8496055099332485,     -2.6389675142347184,     -0.8431072563625238,
    -0.04156109796028433,    0.010033824488733472,    -0.0019778968714986487,
    0.00023729886634167143,  2.6344513384873395e-05,  -2.7291840844427346e-05,
    9.800044956265701e-06,   -2.2617964439060635e-06, 3.0073274958860255e-07,
    6.3524443088879405e-09,  -1.3392634204992272e-08, 3.1128296301802175e-09,
    -3.5277904910484127e-10, 1.690216561097586e-11};
// (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5 in powers of s^2, for |s| <= 3 - 2 sqrt(2).
constexpr std::array kLogTail = {0.39999999999999974, 0.28571428571446716, 0.22222222217201912,
                                 0.1818181890648195,  0.15384554653292887, 0.13336395276110083,
                                 0.11673359081668876, 0.12000344490844116};
// (e^r - 1 - r - r^2 / 2) / r^3 for |r| <= ln(2) / 2.
constexpr std::array kExpTail = {
    0.16666666666666685,   0.041666666666666685,  0.008333333333315918,  0.001388888888887329,
    0.0001984126989880591, 2.480158734917665e-05, 2.755723268541503e-06, 2.755725185118685e-07,
    2.511273148042156e-08, 2.0921757460328025e-09};
// 1 / (2 pi) in fixed point; the first word is the whole part.
constexpr std::array<std::uint64_t, 20> kTurnsPerRadian = {
    0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
    0x7f9458eaf7aef158, 0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf,
    0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
    0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
    0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea};

// a * b + c, always rounded once.
Lanes fused_mul_add(Lanes a, Operand b, Operand c) {
  llvm::Value* result =
      a.builder().CreateIntrinsic(a.value()->getType(), llvm::Intrinsic::fma,
                                  {a.value(), b.like(a).value(), c.like(a).value()});
  return {a.builder(), result, a.dtype()};
}

// 2^n, for an i64 n in the range of normal exponents.
Lanes power_of_two(Lanes n) { return bit_cast((n + kBias) << kFractionBits, DType::f64); }

// |x| = significand * 2^exponent for a finite x. Both are i64s.
struct Decomposition {
  Lanes significand;
  Lanes exponent;
};

Decomposition decompose(Lanes x) {
  const Lanes bits = bit_cast(abs(x), DType::i64);
  // A subnormal has the exponent of the smallest normal number, and no implicit leading bit.
  const Lanes biased = at_least(bits >> kFractionBits, 1);
  return {.significand = bits - ((biased - 1) << kFractionBits),
          .exponent = biased - (kBias + kFractionBits)};
}

// Double-double arithmetic: a number is high + low, which holds about 106 bits.

struct DoubleDouble {
  Lanes high;
  Lanes low;
};

DoubleDouble two_sum(Lanes a, Lanes b) {
  const Lanes sum = a + b;
  const Lanes b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

DoubleDouble add(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble sum = two_sum(a.high, b.high);
  return two_sum(sum.high, sum.low + (a.low + b.low));
}

DoubleDouble multiply(DoubleDouble a, Operand b_high, Operand b_low) {
  const Lanes product = a.high * b_high;
  const Lanes error = fused_mul_add(a.high, b_high, -product);
  return two_sum(product, fused_mul_add(a.high, b_low, fused_mul_add(a.low, b_high, error)));
}

DoubleDouble multiply(DoubleDouble a, DoubleDouble b) { return multiply(a, b.high, b.low); }
DoubleDouble widen(Lanes x) { return {x, constant(x, 0)}; }
DoubleDouble times_ln2(Lanes x) {
  return multiply(widen(x), std::numbers::ln2, 2.3190468138462996e-17);
}

// Sine and cosine.

// The high and low words of an unsigned 128-bit integer.
struct Words {
  Lanes high;
  Lanes low;
};

// a * b + carry, all unsigned.
Words wide_mul_add(Lanes a, Lanes b, Operand carry) {
  llvm::IRBuilderBase& builder = a.builder();
  const auto wide = [&](Lanes x) { return builder.CreateZExt(x.value(), builder.getInt128Ty()); };
  const auto word = [&](llvm::Value* x) {
    return Lanes(builder, builder.CreateTrunc(x, builder.getInt64Ty()), DType::i64);
  };
  llvm::Value* sum = builder.CreateAdd(builder.CreateMul(wide(a), wide(b)), wide(carry.like(a)));
  return {.high = word(builder.CreateLShr(sum, 64)), .low = word(sum)};
}

Lanes turns_per_radian_word(Lanes index) {
  llvm::IRBuilderBase& builder = index.builder();
  llvm::Module& module = *builder.GetInsertBlock()->getModule();
  constexpr const char* kName = "gradatim_turns_per_radian";
  llvm::GlobalVariable* table = module.getNamedGlobal(kName);
  if (table == nullptr) {
    llvm::Constant* words = llvm::ConstantDataArray::get(module.getContext(), kTurnsPerRadian);
    table = new llvm::GlobalVariable(module, words->getType(), /*isConstant=*/true,
                                     llvm::GlobalValue::InternalLinkage, words, kName);
    table->setAlignment(llvm::Align(sizeof(std::uint64_t)));
  }
  llvm::Type* word = builder.getInt64Ty();
  return {builder, builder.CreateLoad(word, builder.CreateGEP(word, table, index.value())),
          DType::i64};
}

// |x| / (2 pi) modulo 1, in units of 2^-128, for |x| >= 1/2 (Payne and Hanek's method). No f64 is
// within 2^-64 turns of a multiple of pi / 2, so at least 64 of these bits are significant.
Words turns(Lanes x) {
  // |x| = m 2^e. Bits of 1 / (2 pi) worth 2^-e or more add only whole turns, so skip to the rest.
  const auto [m, e] = decompose(x);
  const Lanes skip = at_least(e + 64, 0);
  const auto word = [&](int i) {
    const Lanes index = (skip >> 6) + i;
    return funnel_shift_left(turns_per_radian_word(index), turns_per_radian_word(index + 1), skip);
  };
  const Words lower = wide_mul_add(m, word(1), wide_mul_add(m, word(2), 0).high);
  return {.high = m * word(0) + lower.high, .low = lower.low};
}

// |x| = quadrant * pi / 2 + rest modulo 2 pi, with |rest| <= pi / 4.
struct Angle {
  Lanes quadrant;
  DoubleDouble rest;
};

Angle reduce_angle(Lanes x) {
  const auto [high, low] = turns(x);
  const Lanes quadrant = (high + (std::int64_t{1} << 61)) >> 62;
  const Lanes rest = high - (quadrant << 62);

  // The rest is a signed number of 128 bits. Each third of it converts to f64 exactly.
  const Lanes top = cast(signed_shift_right(rest, 22), DType::f64) * 0x1p-42;
  const Lanes middle = cast(((rest << 42) >> 21) | (low >> 43), DType::f64) * 0x1p-85;
  const Lanes bottom = cast((low << 21) >> 21, DType::f64) * 0x1p-128;
  const DoubleDouble radians = multiply(add(two_sum(top, middle), widen(bottom)),
                                        2 * std::numbers::pi, 2.4492935982947064e-16);

  const Lanes small = abs(x) < std::numbers::pi / 4;
  return {.quadrant = select(small, 0, quadrant),
          .rest = {select(small, abs(x), radians.high), select(small, 0, radians.low)}};
}

// sin(|x| + quarter_turns * pi / 2).
Lanes shifted_sine(Lanes x, int quarter_turns) {
  const auto [first_quadrant, rest] = reduce_angle(x);
  const auto [r, r_low] = rest;
  const auto [z, z_low] = multiply(rest, rest);
  const DoubleDouble parabola = two_sum(constant(x, 1), -0.5 * z);
  const Lanes sine = r + fused_mul_add(r * z, polynomial(z, kSinTail), r_low * parabola.high);
  const Lanes cosine =
      parabola.high + fused_mul_add(z * z, polynomial(z, kCosTail), parabola.low - 0.5 * z_low);

  const Lanes quadrant = first_quadrant + quarter_turns;
  const Lanes y = select((quadrant & 1) == 0, sine, cosine);
  return select(abs(x) < kInfinity, select((quadrant & 2) == 0, y, -y), kNaN);
}

Lanes sin_f64(Lanes x) { return copy_sign(1, x) * shifted_sine(x, 0); }
Lanes cos_f64(Lanes x) { return shifted_sine(x, 1); }

Lanes erf_f64(Lanes x) {
  // From 6 on, erf rounds to 1.
  const Lanes magnitude = at_most(abs(x), 6);
  const Lanes near =
      fused_mul_add(magnitude, polynomial(magnitude * magnitude, kErfNear), magnitude);
  const Lanes far = 1 - exp(polynomial(magnitude - 1, kErfFar));
  return copy_sign(select(magnitude < 1, near, far), x);
}

// Powers.

// log(x) to about 64 bits, for a finite x > 0. The exponential in pow loses up to 10 of them.
DoubleDouble precise_log(Lanes x) {
  const Lanes subnormal = x < std::numeric_limits<double>::min();
  const Lanes bits = bit_cast(select(subnormal, x * 0x1p52, x), DType::i64);

  // x = 2^k m, with m between sqrt(1/2) and sqrt(2).
  const Lanes lowest_m = bit_cast(constant(x, std::numbers::sqrt2 / 2), DType::i64);
  const Lanes exponent = signed_shift_right(bits - lowest_m, kFractionBits);
  const Lanes m = bit_cast(bits - (exponent << kFractionBits), DType::f64);
  const Lanes k = cast(select(subnormal, exponent - 52, exponent), DType::f64);

  // log(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
  const DoubleDouble divisor = two_sum(m, constant(m, 1));
  const Lanes quotient = (m - 1) / divisor.high;
  const Lanes remainder =
      fused_mul_add(-quotient, divisor.low, fused_mul_add(-quotient, divisor.high, m - 1));
  const DoubleDouble s = {quotient, remainder / divisor.high};

  const DoubleDouble square = multiply(s, s);
  const DoubleDouble two_thirds = {constant(x, 2.0 / 3), constant(x, 3.700743415417188e-17)};
  const DoubleDouble series =
      add(two_thirds, widen(square.high * polynomial(square.high, kLogTail)));
  return add(times_ln2(k), add({2 * s.high, 2 * s.low}, multiply(multiply(square, s), series)));
}

// e^x for |x| < 1000, within so little more than half an ULP that exact powers come out exact.
Lanes precise_exp(DoubleDouble x) {
  const Lanes n = round_to_even(x.high * std::numbers::log2e);
  const DoubleDouble r = add(x, times_ln2(-n));
  const DoubleDouble square = multiply(r, r);
  const Lanes tail = square.high * r.high * polynomial(r.high, kExpTail);
  const DoubleDouble expm1_r = add(r, {0.5 * square.high, fused_mul_add(square.low, 0.5, tail)});
  const Lanes exp_r = add(widen(constant(n, 1)), expm1_r).high;

  // 2^n itself may be out of range.
  const Lanes whole = cast(n, DType::i64);
  const Lanes half = signed_shift_right(whole, 1);
  return exp_r * power_of_two(half) * power_of_two(whole - half);
}

Lanes pow_f64(Lanes x, Lanes y) {
  const Lanes base = abs(x);
  const DoubleDouble logarithm = precise_log(base);
  const Lanes estimate =
      y * select(base == 0, -kInfinity, select(base < kInfinity, logarithm.high, base));
  // Out of range, the result is 0, infinity or NaN.
  const Lanes magnitude = select(abs(estimate) < 800, precise_exp(multiply(logarithm, y, 0)),
                                 select(estimate < 0, 0, estimate * kInfinity));

  const Lanes whole = floor(y) == y;
  const Lanes odd = whole & (floor(0.5 * y) != 0.5 * y);
  const Lanes with_sign = select(odd, copy_sign(magnitude, x), magnitude);
  const Lanes complex = ~whole & (x < 0) & (x > -kInfinity);
  const Lanes one = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == kInfinity));
  return select(one, 1, select(complex, kNaN, with_sign));
}

// The remainder of the significands, by long division.
Lanes fmod_f64(Lanes x, Lanes y) {
  // A remainder has 53 bits, so it can take this many more and stay a positive i64.
  constexpr int kBitsPerRound = 10;
  const Decomposition dividend = decompose(x);
  const Decomposition divisor = decompose(y);
  const Lanes nonzero_divisor = at_least(divisor.significand, 1);
  const Lanes distance = at_least(dividend.exponent - divisor.exponent, 0);

  llvm::IRBuilderBase& builder = x.builder();
  llvm::BasicBlock* entry = builder.GetInsertBlock();
  auto* loop = llvm::BasicBlock::Create(builder.getContext(), "", entry->getParent());
  auto* done = llvm::BasicBlock::Create(builder.getContext(), "", entry->getParent());
  builder.CreateBr(loop);

  builder.SetInsertPoint(loop);
  llvm::PHINode* carried = builder.CreatePHI(builder.getInt64Ty(), 2);
  llvm::PHINode* pending = builder.CreatePHI(builder.getInt64Ty(), 2);
  const Lanes shift = at_most(Lanes(builder, pending, DType::i64), kBitsPerRound);
  const Lanes remainder = (Lanes(builder, carried, DType::i64) << shift) % nonzero_divisor;
  const Lanes bits_left = Lanes(builder, pending, DType::i64) - shift;
  carried->addIncoming(dividend.significand.value(), entry);
  carried->addIncoming(remainder.value(), loop);
  pending->addIncoming(distance.value(), entry);
  pending->addIncoming(bits_left.value(), loop);
  builder.CreateCondBr((bits_left > 0).value(), loop, done);

  // The exponent may be that of a subnormal, so scale in two steps. Both are exact.
  builder.SetInsertPoint(done);
  const Lanes magnitude =
      cast(remainder, DType::f64) * 0x1p-52 * power_of_two(divisor.exponent + kFractionBits);
  const Lanes defined = (abs(x) < kInfinity) & (abs(y) > 0);
  return select(defined, select(abs(x) < abs(y), x, copy_sign(magnitude, x)), kNaN);
}

// Editing the module.

// Gives a declared function of f64s the body that `formula` emits, and a name of our own.
template <class... Arguments>
void define(llvm::Function* function, Lanes (*formula)(Arguments...)) {
  if (function == nullptr || !function->isDeclaration()) return;
  function->setName("gradatim_" + function->getName().str());
  function->setLinkage(llvm::GlobalValue::InternalLinkage);
  // A kernel calls it once for each lane, and copies would only slow down compilation.
  function->addFnAttr(llvm::Attribute::NoInline);
  function->setDoesNotAccessMemory();
  function->setDoesNotThrow();

  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(function->getContext(), "", function));
  const auto argument = [&](unsigned i) { return Lanes(builder, function->getArg(i), DType::f64); };
  if constexpr (sizeof...(Arguments) == 1) {
    builder.CreateRet(formula(argument(0)).value());
  } else {
    builder.CreateRet(formula(argument(0), argument(1)).value());
  }
}

// A remainder is exact, so that of two f32s can be computed in f64.
void replace_frem_by_fmod(llvm::Module& module) {
  std::vector<llvm::Instruction*> remainders;
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      if (instruction.getOpcode() == llvm::Instruction::FRem) remainders.push_back(&instruction);
    }
  }
  for (llvm::Instruction* frem : remainders) {
    llvm::IRBuilder<> builder(frem);
    const DType dtype = frem->getType()->getScalarType()->isFloatTy() ? DType::f32 : DType::f64;
    const auto operand = [&](unsigned i) {
      return cast(Lanes(builder, frem->getOperand(i), dtype), DType::f64);
    };
    const Lanes remainder = codegen::call_per_lane("fmod", {operand(0), operand(1)});
    frem->replaceAllUsesWith(cast(remainder, dtype).value());
    frem->eraseFromParent();
  }
}

}  // namespace

void define_device_math(llvm::Module& module) {
  replace_frem_by_fmod(module);
  define(module.getFunction("fmod"), fmod_f64);
  define(module.getFunction("sin"), sin_f64);
  define(module.getFunction("cos"), cos_f64);
  define(module.getFunction("erf"), erf_f64);
  define(module.getFunction("pow"), pow_f64);
}

}  // namespace gradatim::cuda
