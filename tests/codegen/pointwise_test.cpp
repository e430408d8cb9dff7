// The corners of the pointwise ops that op.h spells out, on every target.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "codegen/bare_kernels.h"

namespace gradatim::cpu {
namespace {

using ir::OpKind;
using testing::ElementsAre;
using testing::IsNan;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

class Pointwise : public OnEveryTarget {
 protected:
  template <class T>
  static std::vector<T> apply(OpKind kind, const std::vector<std::vector<T>>& operands) {
    return map<T>({kind, dtype_of<T>, dtype_of<T>}, GetParam(), operands);
  }

  template <class T>
  static std::vector<std::uint8_t> compare(OpKind kind,
                                           const std::vector<std::vector<T>>& operands) {
    return map<std::uint8_t>({kind, dtype_of<T>, DType::boolean}, GetParam(), operands);
  }

  template <class To, class From>
  static std::vector<To> convert(const std::vector<From>& values) {
    return map<To, From>({OpKind::convert, dtype_of<From>, dtype_of<To>}, GetParam(), {values});
  }

  template <class T>
  static void expect_safe_division() {
    constexpr T kMin = std::numeric_limits<T>::min();
    const std::vector<std::vector<T>> operands = {{7, -7, 7, kMin, 7, 7}, {2, 2, 0, -1, -1, 1}};
    EXPECT_THAT(apply(OpKind::div, operands), ElementsAre(3, -3, 0, kMin, -7, 7));
    EXPECT_THAT(apply(OpKind::rem, operands), ElementsAre(1, -1, 0, 0, 0, 0));
  }

  template <class To, class From>
  static void expect_saturation() {
    constexpr To kMin = std::numeric_limits<To>::min();
    constexpr To kMax = std::numeric_limits<To>::max();
    const From below_max = std::nextafter(static_cast<From>(kMax), From{0});
    EXPECT_THAT((convert<To, From>({kNaN, kInfinity, -kInfinity, 1e30, -1e30, 2.9, -0.9,
                                    static_cast<From>(kMax), below_max})),
                ElementsAre(0, kMax, kMin, kMax, kMin, 2, 0, kMax, static_cast<To>(below_max)));
  }

  // Checks every 16-bit pattern, and the rounding on both sides of every midpoint between two.
  static void expect_conversions(DType half, int fraction_bits, int bias) {
    const int infinity = (2 * bias + 1) << fraction_bits;
    const auto magnitude = [&](int bits) {
      const int exponent = std::max(bits >> fraction_bits, 1);
      return std::ldexp(bits - ((exponent - 1) << fraction_bits), exponent - bias - fraction_bits);
    };
    std::vector<std::uint16_t> patterns(1 << 16);
    std::iota(patterns.begin(), patterns.end(), 0);
    const auto wide =
        map<float, std::uint16_t>({OpKind::convert, half, DType::f32}, GetParam(), {patterns});

    std::vector<float> inputs = {kInfinity, std::numeric_limits<float>::max()};
    std::vector<std::uint16_t> expected(2, infinity);
    for (const int pattern : patterns) {
      const int bits = pattern & 0x7fff;
      ASSERT_EQ(std::isnan(wide[pattern]), bits > infinity) << pattern;
      ASSERT_EQ(std::isinf(wide[pattern]), bits == infinity) << pattern;
      ASSERT_EQ(std::signbit(wide[pattern]), bits != pattern) << pattern;
      if (bits >= infinity) continue;
      ASSERT_EQ(std::abs(wide[pattern]), magnitude(bits)) << pattern;
      const float middle =
          std::copysign((magnitude(bits) + magnitude(bits + 1)) / 2, wide[pattern]);
      inputs.insert(inputs.end(), {wide[pattern], std::nextafter(middle, 0.0F), middle,
                                   std::nextafter(middle, 2 * middle)});
      for (const int step : {0, 0, bits % 2, 1}) expected.push_back(pattern + step);
    }
    const BareOp narrow = {OpKind::convert, DType::f32, half};
    EXPECT_EQ((map<std::uint16_t, float>(narrow, GetParam(), {inputs})), expected);

    // Rounding alone would turn the first into infinity and the second into zero.
    const std::vector nans = {std::bit_cast<float>(0x7f800001), std::bit_cast<float>(-1)};
    for (const int pattern : map<std::uint16_t, float>(narrow, GetParam(), {nans})) {
      EXPECT_THAT(wide[pattern], IsNan());
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, Pointwise, testing::ValuesIn(supported_targets()),
                         testing::PrintToStringParamName());

TEST_P(Pointwise, IntegerDivisionTruncatesAndNeverTraps) {
  expect_safe_division<std::int32_t>();
  expect_safe_division<std::int64_t>();
  EXPECT_THAT(apply<std::uint8_t>(OpKind::div, {{200, 200, 255}, {0, 255, 255}}),
              ElementsAre(0, 0, 1));
  EXPECT_THAT(apply<std::uint8_t>(OpKind::rem, {{200, 200, 255}, {0, 255, 255}}),
              ElementsAre(0, 200, 0));
}

TEST_P(Pointwise, FloatRemainderIsFmod) {
  EXPECT_THAT(apply<float>(OpKind::rem, {{-7.5, 0x1p100, 1, 1}, {2, 3, kInfinity, 0}}),
              ElementsAre(-1.5, 1, 1, IsNan()));
  EXPECT_THAT(apply<double>(OpKind::rem, {{7.5}, {-2}}), ElementsAre(1.5));
}

TEST_P(Pointwise, RoundsHalvesToEven) {
  EXPECT_THAT(apply<float>(OpKind::round, {{0.5, 1.5, -2.5, 1e30}}), ElementsAre(0, 2, -2, 1e30F));
  EXPECT_THAT(apply<double>(OpKind::round, {{2.5, 3.5}}), ElementsAre(2, 4));
  EXPECT_THAT(apply<float>(OpKind::floor, {{-0.5, 1.5}}), ElementsAre(-1, 1));
  EXPECT_THAT(apply<double>(OpKind::ceil, {{-1.5, 0.5}}), ElementsAre(-1, 1));
}

TEST_P(Pointwise, NaNWinsTheExtremes) {
  const std::vector<std::vector<float>> operands = {{kNaN, 1, 1, kInfinity}, {1, kNaN, 2, 2}};
  EXPECT_THAT(apply(OpKind::maximum, operands), ElementsAre(IsNan(), IsNan(), 2, kInfinity));
  EXPECT_THAT(apply(OpKind::minimum, operands), ElementsAre(IsNan(), IsNan(), 1, 2));
}

TEST_P(Pointwise, NaNIsOnlyUnequal) {
  const std::vector<std::vector<float>> operands = {{kNaN, 1, -0.0, 1}, {kNaN, kNaN, 0, 2}};
  EXPECT_THAT(compare(OpKind::eq, operands), ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(compare(OpKind::ne, operands), ElementsAre(1, 1, 0, 1));
  EXPECT_THAT(compare(OpKind::lt, operands), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(compare(OpKind::le, operands), ElementsAre(0, 0, 1, 1));
}

TEST_P(Pointwise, BytesAndBoolsAreUnsigned) {
  EXPECT_THAT(compare<std::uint8_t>(OpKind::lt, {{1}, {200}}), ElementsAre(1));
  EXPECT_THAT(apply<std::uint8_t>(OpKind::abs, {{200}}), ElementsAre(200));
  EXPECT_THAT((convert<float, std::uint8_t>({200})), ElementsAre(200));
  const std::vector<std::vector<std::uint8_t>> bools = {{0, 1, 0}, {1, 0, 0}};
  EXPECT_THAT(
      map<std::uint8_t>({OpKind::maximum, DType::boolean, DType::boolean}, GetParam(), bools),
      ElementsAre(1, 1, 0));
  EXPECT_THAT(map<std::int64_t>({OpKind::convert, DType::boolean, DType::i64}, GetParam(), bools),
              ElementsAre(0, 1, 0));
}

TEST_P(Pointwise, FloatsSaturateAndIntegersWrap) {
  expect_saturation<std::uint8_t, float>();
  expect_saturation<std::int32_t, float>();
  expect_saturation<std::int32_t, double>();
  expect_saturation<std::int64_t, float>();
  expect_saturation<std::int64_t, double>();
  EXPECT_THAT((convert<std::uint8_t, std::int64_t>({-1, 258})), ElementsAre(255, 2));
  EXPECT_THAT((convert<std::int64_t, std::int32_t>({-1})), ElementsAre(-1));
}

TEST_P(Pointwise, ConvertsEveryF16) { expect_conversions(DType::f16, 10, 15); }
TEST_P(Pointwise, ConvertsEveryBf16) { expect_conversions(DType::bf16, 7, 127); }

TEST_P(Pointwise, RandomMatchesThePublishedThreefryVectors) {
  struct KnownAnswer {
    std::uint64_t key;
    std::uint64_t counter;
    std::uint64_t x0_and_x1;
  };
  for (const auto [key, counter, answer] :
       {KnownAnswer{0, 0, 0x6b200159'99ba4efe}, KnownAnswer{~0ULL, ~0ULL, 0x1cb996fc'bb002be7},
        KnownAnswer{0x03707344'13198a2e, 0x85a308d3'243f6a88, 0xc4923a9c'483df7a0}}) {
    const std::vector<std::vector<std::uint64_t>> operands = {{key}, {counter}};
    EXPECT_THAT(map<float>({OpKind::random, DType::i64, DType::f32}, GetParam(), operands),
                ElementsAre(std::ldexp(answer >> 40, -24)));
    EXPECT_THAT(map<double>({OpKind::random, DType::i64, DType::f64}, GetParam(), operands),
                ElementsAre(std::ldexp(answer >> 11, -53)));
  }
}

// A value must not depend on whether its loop was vectorized.
TEST_P(Pointwise, ScalarsGiveTheBitsOfVectors) {
  std::vector<float> xs;
  for (int i = 0; i < 500; ++i) xs.push_back(0.43F * static_cast<float>(i - 250));
  for (const OpKind kind : {OpKind::exp, OpKind::sigmoid, OpKind::tanh, OpKind::erf, OpKind::sin}) {
    std::vector<float> scalars(xs.size());
    run_bare({kind, DType::f32, DType::f32}, 1, GetParam(), {xs.data()}, scalars.data(), xs.size());
    EXPECT_EQ(scalars, apply<float>(kind, {xs})) << ir::info(kind).name;
  }
}

bool accepts(ir::Accepts rule, DType dtype) {
  switch (rule) {
    case ir::Accepts::anything: return true;
    case ir::Accepts::computable: return !is_half(dtype);
    case ir::Accepts::number: return !is_half(dtype) && dtype != DType::boolean;
    case ir::Accepts::floating: return !is_half(dtype) && is_floating(dtype);
    case ir::Accepts::bits: return !is_floating(dtype);
  }
  return false;
}

std::vector<BareOp> every_op() {
  constexpr std::array kDTypes = {DType::boolean, DType::u8,   DType::i32, DType::i64,
                                  DType::f16,     DType::bf16, DType::f32, DType::f64};
  std::vector<BareOp> ops = {{OpKind::random, DType::i64, DType::f32},
                             {OpKind::random, DType::i64, DType::f64}};
  for (int i = 0; i < ir::kOpKindCount; ++i) {
    const auto kind = static_cast<OpKind>(i);
    if (ir::info(kind).op_class != ir::OpClass::pointwise) continue;
    const bool compares = kind >= OpKind::eq && kind <= OpKind::le;
    for (const DType from : kDTypes) {
      if (kind == OpKind::convert) {
        for (const DType to : kDTypes) ops.push_back({kind, from, to});
      } else if (accepts(ir::info(kind).accepts, from)) {
        ops.push_back({kind, from, compares ? DType::boolean : from});
      }
    }
  }
  return ops;
}

// Baseline processors are the ones that need help from C functions.
TEST(PointwiseCode, LinksForThePortableTarget) {
  const Target target = best_target_up_to("portable");
  std::vector<KernelSource> sources;
  for (const BareOp op : every_op()) sources.push_back(bare_kernel(op, target.lanes));
  EXPECT_THAT(load_kernels(sources, 2, target).addresses, testing::Each(testing::NotNull()));
}

TEST(PointwiseCode, CompilesForAArch64) {
  constexpr std::size_t kElfMachineOffset = 18;
  constexpr std::uint8_t kElfAArch64 = 183;
  const Target target = aarch64_target();
  for (const BareOp op : every_op()) {
    const std::string object = compile_object(bare_kernel(op, target.lanes), target);
    ASSERT_EQ(static_cast<std::uint8_t>(object.at(kElfMachineOffset)), kElfAArch64);
  }
}

}  // namespace
}  // namespace gradatim::cpu
