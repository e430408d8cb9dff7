// Compiles the GPU's math functions for the host, and holds them to the bounds in
// docs/internals/numerics.md.
#include "backends/cuda/codegen/device_math.h"

#include <fmt/format.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include "codegen/accuracy.h"
#include "codegen/bare_kernels.h"

namespace gradatim::cpu {
namespace {

using ir::OpKind;

void expect_no_use_of_the_c_library(const llvm::Module& module) {
  for (const llvm::Function& function : module) {
    EXPECT_TRUE(function.isIntrinsic() || !function.isDeclaration()) << function.getName().str();
    for (const llvm::Instruction& instruction : llvm::instructions(function)) {
      EXPECT_NE(instruction.getOpcode(), llvm::Instruction::FRem);
    }
  }
}

template <class T>
std::vector<T> map_with_device_math(OpKind kind, int width, std::vector<std::vector<T>> operands) {
  const KernelSource plain = bare_kernel({kind, dtype_of<T>, dtype_of<T>}, width);
  Hasher hasher;
  hasher.add(plain.key);
  hasher.add(std::string_view("device math"));
  const auto emit = [&](llvm::Module& module, const std::string& name) {
    plain.emit(module, name);
    cuda::define_device_math(module);
    expect_no_use_of_the_c_library(module);
  };
  const KernelSource source = {.key = hasher.finish(), .emit = emit};
  auto* kernel = reinterpret_cast<int (*)(const void* const*, void*, std::int64_t)>(
      load_kernels({&source, 1}, 1).addresses[0]);

  const std::size_t count = operands[0].size();
  std::vector<const void*> pointers;
  for (std::vector<T>& operand : operands) {
    operand.resize(count + width);
    pointers.push_back(operand.data());
  }
  std::vector<T> results(count + width);
  for (std::size_t i = 0; i < count; i += width) kernel(pointers.data(), results.data(), i);
  results.resize(count);
  return results;
}

template <class T>
void expect_device_math_within(double bound, OpKind kind, Exact (*exact)(Exact, Exact), int width,
                               const std::vector<std::vector<T>>& operands) {
  const std::vector<T> actual = map_with_device_math(kind, width, operands);
  double worst = 0;
  std::size_t at = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = ulp_error(actual[i], exact(operands[0][i], operands[1][i]));
    if (error > worst) {
      worst = error;
      at = i;
    }
  }
  fmt::println("{:4} {} {:.2f} ulp", ir::info(kind).name, to_string(dtype_of<T>), worst);
  EXPECT_LE(worst, bound) << fmt::format("x = {}, y = {} gave {}", operands[0][at], operands[1][at],
                                         actual[at]);
}

// The common arguments, and those that are hard for these algorithms.
std::vector<std::vector<double>> hard_f64_arguments(int count) {
  std::vector<std::vector<double>> operands = arguments<double>(count);
  const auto add = [&](double x, double y) {
    operands[0].push_back(x);
    operands[1].push_back(y);
  };
  // Of all f64s, this lies nearest to a multiple of pi / 2.
  add(std::ldexp(6381956970095103.0, 797), 1);
  std::mt19937_64 engine(2);
  std::uniform_real_distribution<double> unit(-1, 1);
  for (int i = 1; i <= count; ++i) {
    add(i * std::numbers::pi / 2, -0x1p53 + i);
    // Powers up to the ends of the range, which magnify the logarithm's error most.
    const double base = 1 + std::ldexp(unit(engine), i % 2 == 0 ? -1 : -(i % 50));
    add(base, 745 * unit(engine) / std::log(base));
    add(std::bit_cast<double>(engine()), std::bit_cast<double>(engine() >> (i % 24)));
  }
  return operands;
}

void measure_device_math(int count) {
  const auto f64 = hard_f64_arguments(count);
  expect_device_math_within(1, OpKind::sin, [](Exact x, Exact) { return std::sin(x); }, 2, f64);
  expect_device_math_within(1, OpKind::cos, [](Exact x, Exact) { return std::cos(x); }, 1, f64);
  expect_device_math_within(1.5, OpKind::erf, [](Exact x, Exact) { return std::erf(x); }, 2, f64);
  expect_device_math_within(
      1, OpKind::pow, [](Exact x, Exact y) { return std::pow(x, y); }, 2, f64);
}

TEST(DeviceMath, StaysWithinItsErrorBounds) { measure_device_math(10'000); }

// The long run behind the documented figures.
TEST(DeviceMath, DISABLED_StaysWithinItsErrorBoundsOnMillionsOfSamples) {
  measure_device_math(500'000);
}

TEST(DeviceMath, RemaindersAreExactInScalarsAndVectors) {
  const auto exact = [](Exact x, Exact y) { return std::fmod(x, y); };
  for (const int width : {1, 4}) {
    expect_device_math_within(0, OpKind::rem, exact, width, arguments<float>(3'000));
    expect_device_math_within(0, OpKind::rem, exact, width, hard_f64_arguments(3'000));
  }
}

TEST(DeviceMath, PowersThatAnF64HoldsAreExact) {
  std::vector<std::vector<double>> operands = {{9, 2, 2, 0.25}, {0.5, -1074, 1023, -1.5}};
  std::vector<double> expected = {3, 0x1p-1074, 0x1p1023, 8};
  for (int base = -100; base <= 100; ++base) {
    double power = 1;
    for (int exponent = 0; exponent < 53 && std::abs(power) < 0x1p53; ++exponent) {
      operands[0].push_back(base);
      operands[1].push_back(exponent);
      expected.push_back(power);
      power *= base;
    }
  }
  EXPECT_EQ(map_with_device_math(OpKind::pow, 2, operands), expected);
}

}  // namespace
}  // namespace gradatim::cpu
