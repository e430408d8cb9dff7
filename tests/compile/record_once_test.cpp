#include <gradatim/gradatim.h>

#include <filesystem>

#include "support/tensors.h"
#include "tensor/node.h"

namespace gradatim {
namespace {

constexpr CompileOptions kOnce = {.record_once = true};

Values train(const CompileOptions& options, int& runs) {
  manual_seed(4);
  nn::PureModule<nn::Linear> layer(3, 2);
  nn::BatchNorm norm(2);
  std::vector<Parameter*> parameters = {&layer.weight, &norm.weight};
  AdamW optimizer(parameters, {.clip = 0.5});
  auto step = compile(
      [&](const Tensor& x) {
        ++runs;
        Tensor loss = mean(square(dropout(norm(layer(x)), 0.25) - 1));
        optimizer.update(grad(loss, parameters));
        return std::pair{reshape(loss, {1}), std::string("loss")};
      },
      options);
  std::vector<Tensor> results;
  for (int i = 0; i < 6; ++i) {
    optimizer.set_lr(0.01 * i);
    results.push_back(step(astype(wavy({8, 3}, i), DType::f32)).first);
  }
  results.insert(results.end(), {reshape(layer.weight, {-1}), norm.running_var});
  return values(concat(results, 0));
}

TEST(RecordOnce, ReplaysAWholeStepBitForBit) {
  int plain_runs = 0;
  int runs = 0;
  EXPECT_EQ(train(kOnce, runs), train({}, plain_runs));
  EXPECT_EQ(plain_runs, 6);
  EXPECT_EQ(runs, 2) << "one to record, and one to check";
}

TEST(RecordOnce, RecordsOnceForEachSignature) {
  auto step = compile([](const Tensor& x, int k) { return sum(x * k); }, kOnce);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(values(step(tensor({1.0F}), 2)), Values{2});
    EXPECT_EQ(values(step(tensor({1.0F}), 3)), Values{3});
    EXPECT_EQ(values(step(tensor({1.0F, 4.0F}), 3)), Values{15});
  }
  EXPECT_EQ(step.report().compilations, 3);
}

TEST(RecordOnce, TellsArgumentsAndStateFromCapturedTensorsOfTheSameValue) {
  const Tensor start = scalar(1.0F);
  Buffer w(scalar(10.0F));
  const Tensor first_w = w;
  auto step = compile(
      [&](const Tensor& x) {
        w = w + 1;
        return stack({x - start, w - first_w}, 0);
      },
      kOnce);
  EXPECT_EQ(values(step(start)), (Values{0, 1}));
  EXPECT_EQ(values(step(scalar(4.0F))), (Values{3, 2}));
}

TEST(RecordOnce, UpdatesInPlaceAndSeesAssignmentsBetweenCalls) {
  Buffer w(scalar(1.0F));
  auto step = compile([](Buffer& state) { state = state * 2; }, kOnce);
  step(w);
  const std::byte* address = detail::data_of(w)->data();
  step(w);
  EXPECT_EQ(detail::data_of(w)->data(), address);
  w = scalar(5.0F);
  step(w);
  Buffer other(scalar(3.0F));
  step(other);
  EXPECT_EQ(values(stack({w, other}, 0)), (Values{10, 6}));
}

TEST(RecordOnce, FollowsModesFreezingAndReplacedState) {
  nn::Dropout drop(1);
  Parameter w(scalar(1.0F));
  auto step =
      compile([&] { return drop(w) + static_cast<int>(grad(square(w), {&w}).size()); }, kOnce);
  EXPECT_EQ(values(step()), Values{1});
  drop.eval();
  EXPECT_EQ(values(step()), Values{2});
  w.freeze();
  EXPECT_EQ(values(step()), Values{1});
  w = Parameter(scalar(5.0F));
  EXPECT_EQ(values(step()), Values{6});
}

TEST(RecordOnce, FollowsAModuleOrStateThatIsDestroyed) {
  auto drop = std::make_unique<nn::Dropout>(1);
  auto w = std::make_unique<Buffer>(scalar(1.0F));
  auto step = compile([&] { return (*drop)(*w) + *w; }, kOnce);
  EXPECT_EQ(values(step()), Values{1});
  drop = std::make_unique<nn::Dropout>(0);
  EXPECT_EQ(values(step()), Values{2});
  w = std::make_unique<Buffer>(scalar(5.0F));
  EXPECT_EQ(values(step()), Values{10});
}

TEST(RecordOnce, RefusesAGradientThatWouldNeedAnArgumentsHistory) {
  Parameter w(scalar(3.0F));
  const Tensor x = scalar(2.0F);
  const Tensor captured = x * 5;
  const auto refused = fails_with("computed outside the step");

  auto of_weight = compile([&](const Tensor& y) { return grad(y * w, {&w}); }, kOnce);
  EXPECT_EQ(values(of_weight(x * 2).at(0).value), Values{4});
  EXPECT_EQ(values(of_weight(stop_gradient(x * w)).at(0).value), Values{6});
  EXPECT_THAT([&] { of_weight(x * w); }, refused);
  auto of_value = compile([&](const Tensor& y) { return grad(y * w, w); }, kOnce);
  EXPECT_THAT([&] { of_value(x * w); }, refused);

  auto slope = compile(
      [&](const Tensor& y, const Tensor& a) { return grad(y * a * w + captured, a); }, kOnce);
  EXPECT_EQ(values(slope(scalar(4.0F), scalar(1.0F))), Values{12});
  const Tensor a = scalar(1.0F);
  EXPECT_THAT([&] { slope(a, a); }, refused);
  EXPECT_THAT([&] { slope(a * 2, a); }, refused);
  EXPECT_THAT([&] { slope(a, x); }, refused);
  EXPECT_THAT([&] { slope(a, w.value()); }, refused);
  auto of_captured = compile([&](const Tensor& y) { return grad(y, x); }, kOnce);
  EXPECT_THAT([&] { of_captured(x * x); }, refused);
  const Tensor value = w;
  EXPECT_THAT([&] { compile([&] { return grad(value * w, value); }, kOnce)(); }, refused);
}

TEST(RecordOnce, IsNotDisturbedByOtherModules) {
  int runs = 0;
  auto step = compile([&] { ++runs; }, kOnce);
  for (int i = 0; i < 3; ++i) {
    nn::Linear other(1, 1);
    other(ones({1}));
    step();
  }
  EXPECT_EQ(runs, 2);
}

TEST(RecordOnce, ChecksItsFirstCall) {
  int calls = 0;
  auto step = compile([&] { return scalar(++calls) * 2; }, kOnce);
  EXPECT_THAT([&] { step(); }, testing::AllOf(fails_with("not pure"), fails_with(line_here(-1))));
}

TEST(RecordOnce, TheCheckingModeCatchesALaterChange) {
  double rate = 2;
  Tensor captured = scalar(1.0F);
  auto step = compile([&] { return captured * rate; }, {.record_once = true, .check_purity = true});
  EXPECT_EQ(values(step()), Values{2});
  rate = 3;
  EXPECT_THAT([&] { step(); }, fails_with("value=3.0] has replaced"));
  rate = 2;
  EXPECT_EQ(values(step()), Values{2});
  captured = scalar(4.0F);
  EXPECT_THAT([&] { step(); }, fails_with("the f32[] that mul reads"));
}

TEST(RecordOnce, RefusesWhatAReplayWouldSkip) {
  Buffer a(scalar(1.0F));
  Buffer b(scalar(2.0F));
  Tensor kept;
  const auto refuses = [&](auto function, const std::string& text) {
    EXPECT_THAT([&] { compile(function, kOnce)(a.value()); }, fails_with(text));
  };
  refuses([](const Tensor& x) { return x.item<float>(); }, "graph break: a value is read");
  refuses([&](const Tensor& x) { kept = x + 1; }, "kept in a plain attribute");
  refuses([&](const Tensor&) { std::swap(a, b); }, "moves, swaps or ties");
  const std::vector<float> memory = {1};
  refuses([&](const Tensor& x) { return x + borrow(memory, {}); }, "borrow outside");
  std::optional<Buffer> late;
  refuses([&](const Tensor& x) { late.emplace(x); }, "makes a state");
  int count = 0;
  EXPECT_THAT([&] { compile([](int& n) { ++n; }, kOnce)(count); },
              fails_with("changes an argument"));
  const std::filesystem::path path = "a";
  EXPECT_THAT([&] { compile([](const auto&) {}, kOnce)(path); }, fails_with("path cannot be"));
}

TEST(RecordOnce, AGradientThroughItsResultIsAnErrorAndNotZero) {
  auto step = compile([](const Tensor& x) { return square(x); }, kOnce);
  step(scalar(1.0F));
  const Tensor x = scalar(2.0F);
  EXPECT_THAT([&] { grad(step(x), x); }, fails_with("result of a compiled step"));
}

}  // namespace
}  // namespace gradatim
