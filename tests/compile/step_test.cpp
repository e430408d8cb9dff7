#include <omp.h>

#include <array>
#include <cfenv>
#include <sstream>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::Each;
using testing::HasSubstr;

// The losses and final weights of a few steps with dropout, on enough data to use the threads.
Values train(int threads, const Tensor& x) {
  manual_seed(11);
  Parameter w(randn({96, 64}) / 8);
  auto step = compile(
      [&] {
        Tensor loss = mean(square(tanh(dropout(linear(x, w), 0.1)) - 0.5));
        w = w - grad(loss, w);
        return reshape(loss, {1});
      },
      {.threads = threads});
  return values(concat({step(), step(), step(), reshape(w, {-1})}, 0));
}

Tensor training_data() { return astype(wavy({512, 64}), DType::f32); }

struct Outputs {
  Tensor loss;
  std::vector<Tensor> parts;
  std::optional<Tensor> absent;
  Tensor undefined;
  int count = 0;

  void fields(auto& visit) {
    visit("loss", loss);
    visit("parts", parts);
    visit("absent", absent);
    visit("undefined", undefined);
    visit("count", count);
  }
};

TEST(Step, ReturnsWhateverItsFunctionDoes) {
  auto step = compile([](const Tensor& x, int parts) {
    return std::tuple{Outputs{.loss = sum(x), .parts = chunk(x, parts, 0), .count = parts}, x, x};
  });
  const auto [outputs, same, again] = step(tensor({1.0F, 2.0F}), 2);
  EXPECT_EQ(values(outputs.loss), Values{3});
  EXPECT_EQ(values(outputs.parts.at(1)), Values{2});
  EXPECT_FALSE(outputs.undefined.defined());
  EXPECT_EQ(outputs.count, 2);
  EXPECT_EQ(values(same + again), (Values{2, 4}));
}

TEST(Step, ThatDoesNothingRuns) {
  auto step = compile([] {});
  step();
  EXPECT_EQ(step.report().calls, 0);
}

TEST(Step, InsideAnotherIsPartOfIt) {
  Buffer calls(scalar(0));
  auto inner = compile([&](const Tensor& x) {
    calls = calls + 1;
    return square(x);
  });
  auto outer = compile([&](const Tensor& x) { return grad(inner(inner(x)), x); });
  EXPECT_EQ(outer(scalar(2.0F)).item<float>(), 32);
  EXPECT_EQ(values(calls), Values{2});
  EXPECT_EQ(inner.report().compilations, 0);
}

TEST(Step, KeepsItsGradientModeAcrossARead) {
  auto step = compile([](const Tensor& x) {
    Tensor u;
    {
      const NoGrad no_grad;
      EXPECT_EQ((x + 1).item<float>(), 3);
      u = 3 * x;
    }
    const Tensor loss = u * x;
    EXPECT_EQ(loss.item<float>(), 12);
    return grad(loss, x);
  });
  EXPECT_EQ(step(scalar(2.0F)).item<float>(), 6);
}

TEST(Step, SeesTheCurrentContentsOfBorrowedMemory) {
  std::array<float, 2> memory = {1, 2};
  const Tensor x = borrow(memory, {2});
  const Tensor lazy = reshape(x, {1, 2});
  auto step = compile([&] { return std::pair{x, sum(lazy)}; });
  const auto [copy, total] = step();
  memory[0] = 10;
  EXPECT_EQ(step().second.item<float>(), 12);
  EXPECT_EQ(total.item<float>(), 3);
  EXPECT_EQ(values(copy), (Values{1, 2}));
}

TEST(Caching, NoSettingGoesStale) {
  bool flag = true;
  auto step = compile([&](const Tensor& x) { return flag ? 2 * x + 5 : 2 * x; });
  for (const float expected : {11, 6, 11}) {
    EXPECT_EQ(step(scalar(3.0F)).item<float>(), expected);
    flag = !flag;
  }
  EXPECT_EQ(step.report().compilations, 2);
}

TEST(Caching, AlternatingModesCompileOnceEach) {
  auto step =
      compile([](const Tensor& x, bool training) { return dropout(x, training ? 0.5 : 0); });
  Values previous;
  for (int i = 0; i < 10; ++i) {
    const Values trained = values(step(ones({64}), true));
    EXPECT_THAT(trained, Each(AnyOf(0, 2)));
    EXPECT_NE(trained, previous);
    EXPECT_THAT(values(step(ones({64}), false)), Each(1));
    previous = trained;
  }
  EXPECT_EQ(step.report().compilations, 2);
}

TEST(Caching, TellsApartShapesNumbersAndSharedArguments) {
  auto step = compile([](const Tensor& a, const Tensor& b, double k) { return sum(a - k * b); });
  const Tensor x = tensor({5.0F});
  EXPECT_EQ(step(x, x, 1).item<float>(), 0);
  EXPECT_EQ(step(x, tensor({2.0F}), 1).item<float>(), 3);
  EXPECT_EQ(step(x, tensor({2.0F}), 2).item<float>(), 1);
  EXPECT_EQ(step(x, tensor({2.0F, 1.0F}), 2).item<float>(), 4);
  EXPECT_EQ(step(x * 2, tensor({3.0F}), 2).item<float>(), 4);
  EXPECT_EQ(step.report().compilations, 4);
}

TEST(Caching, AScalarTensorIsAnInput) {
  auto step = compile([](double rate) { return scalar(rate) * 2; });
  EXPECT_EQ(step(1).item<double>(), 2);
  EXPECT_EQ(step(4).item<double>(), 8);
  EXPECT_EQ(step.report().compilations, 1);
}

TEST(Caching, AnErrorNamesItsOwnLineAndNotThatOfAnEqualGraph) {
  const Tensor x = tensor({1.0F});
  EXPECT_EQ(take(x, scalar(0)).item<float>(), 1);
  EXPECT_THAT([&] { evaluate(take(x, scalar(1))); }, fails_with(line_here()));
}

TEST(Randomness, IsTheSameInsideAndOutsideAStep) {
  const auto draw = [] { return stack({rand({4}), randn({4})}, 0); };
  manual_seed(2);
  const Values expected = values(stack({draw(), draw(), draw()}, 0));
  auto step = compile(draw);
  manual_seed(2);
  EXPECT_EQ(values(stack({step(), draw(), step()}, 0)), expected);
  EXPECT_EQ(step.report().compilations, 1);
}

TEST(Determinism, TwoRunsGiveTheSameBits) {
  EXPECT_EQ(train(2, training_data()), train(2, training_data()));
}

TEST(Host, MayCallFromItsOwnOpenMpRegion) {
  const Values expected = train(2, training_data());
  // Still lazy, so the threads race to compute it.
  const Tensor shared = training_data();
  std::array<Values, 3> results;
#pragma omp parallel for num_threads(3)
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = train(2, shared);
  for (const Values& result : results) EXPECT_TRUE(result == expected);
}

TEST(Host, KeepsItsThreadCount) {
  const int before = omp_get_max_threads();
  train(before + 1, training_data());
  EXPECT_EQ(omp_get_max_threads(), before);
}

TEST(Host, KeepsItsFloatingPointModeAndDoesNotLendIt) {
  const Tensor x = tensor({1.0F, 0.0F});
  auto step = compile([&] { return std::pair{x + 1e-10, 1 / x}; });
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  const auto [rounded, infinite] = step();
  const int mode = std::fegetround();
  const int flags = std::fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(mode, FE_UPWARD);
  EXPECT_EQ(flags, 0);
  EXPECT_EQ(values(rounded)[0], 1);
  EXPECT_EQ(values(infinite)[1], kInfinity);
}

TEST(Reports, DescribeTheLatestProgram) {
  auto step = compile([](const Tensor& x) { return tanh(matmul(x, x)); }, {.threads = 1});
  EXPECT_THAT([&] { step.ir("plan"); }, fails_with("no program yet"));
  step.prepare(zeros({16, 16}));
  const Report report = step.report();
  EXPECT_EQ(report.recorded_ops, 2);
  EXPECT_EQ(report.matmul_calls, 1);
  EXPECT_EQ(report.input_bytes, 1024);
  EXPECT_EQ(report.output_bytes, 1024);
  std::ostringstream text;
  text << report;
  EXPECT_THAT(text.str(), AllOf(HasSubstr("1 thread "), HasSubstr("inputs 1.0 KiB")));
  EXPECT_THAT(step.ir("recorded"), AllOf(HasSubstr("tanh"), HasSubstr(__FILE__)));
  EXPECT_THAT(step.ir("fused"), HasSubstr("fusion"));
  EXPECT_THAT([&] { step.ir("final"); }, fails_with("choose recorded, optimized"));
}

TEST(Options, ABadThreadCountIsRefused) {
  EXPECT_THAT([] { compile([] {}, {.threads = -1}); }, fails_with("threads is -1"));
}

TEST(DeepChains, Run) {
  constexpr int kLength = 20'000;
  Buffer count(scalar(0));
  const Tensor one = scalar(1);
  for (int i = 0; i < kLength; ++i) count = count + one;
  EXPECT_EQ(count.value().item<std::int32_t>(), kLength);
}

}  // namespace
}  // namespace gradatim
