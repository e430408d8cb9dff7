// State in modules: buffers at depth, BatchNorm and the moving average.
#include <gradatim/gradatim.h>

#include <map>

#include "support/tensors.h"

namespace gradatim {
namespace {

struct Inner : nn::Module<Inner> {
  Buffer total{zeros({2})};
  void fields(auto& visit) { visit("total", total); }
  void forward(const Tensor& x) { total = x; }
};

struct Assembly : nn::Module<Assembly> {
  std::map<std::string, Inner> parts;
  Assembly() { parts["left"]; }
  void fields(auto& visit) { visit("parts", parts); }
  void forward(const Tensor& x) { parts.at("left")(x); }
};

TEST(ModuleState, AChangeOfShapeOrDtypeNamesTheBuffer) {
  Assembly outer;
  auto step = compile([&](const Tensor& x) { outer(x); });
  EXPECT_THAT([&] { step(ones({3})); },
              fails_with("cannot store f32[3] in the state 'parts.left.total', which is f32[2]"));
  EXPECT_THAT([&] { step(ones({2}, DType::f64)); }, fails_with("'parts.left.total'"));
  step(ones({2}));
  EXPECT_EQ(values(outer.parts.at("left").total), (Values{1, 1}));
}

TEST(ModuleState, AnOptimizerOutsideAStepUsesBorrowedMemoryAsItIsThen) {
  Parameter w(zeros({}));
  SGD optimizer({&w}, {.lr = 1});
  std::vector<float> memory(1);
  for (const float value : {1, 2, 3}) {
    memory[0] = value;
    optimizer.update(grad(w * borrow(memory, {}), {&w}));
  }
  EXPECT_EQ(values(w), Values{-6});
}

TEST(BatchNorm, TrainsOnTheBatchAndEvaluatesOnItsRunningStatistics) {
  nn::BatchNorm norm(1, {.eps = 0});
  auto step = compile([&](const Tensor& x) { return norm(x); });
  const Tensor x = tensor({1.0F, 3.0F}, {2, 1});
  EXPECT_THAT(values(step(x)), near({-1, 1}));
  norm.eval();
  EXPECT_THAT(values(step(x)), near({0.8 / std::sqrt(1.1), 2.8 / std::sqrt(1.1)}));
  EXPECT_THAT(values(concat({norm.running_mean, norm.running_var}, 0)), near({0.2, 1.1}));
  EXPECT_EQ(values(norm.num_batches_tracked), Values{1});
}

TEST(BatchNorm, RefusesWhatItCannotNormalize) {
  nn::BatchNorm norm(2);
  EXPECT_THAT([&] { norm(ones({4, 3})); }, fails_with("[batch, 2, ...]\n  at " + line_here()));
  EXPECT_THAT([&] { norm(ones({1, 2})); }, fails_with("more than one value"));
  EXPECT_EQ(values(norm.num_batches_tracked), Values{0});
}

TEST(Conv, LayersHavePyTorchsShapes) {
  nn::Conv1d line(4, 6, 3, {.stride = 2, .groups = 2, .bias = false});
  EXPECT_EQ(line.weight.shape(), (Shape{6, 2, 3}));
  EXPECT_EQ(line(ones({1, 4, 8})).shape(), (Shape{1, 6, 3}));
  nn::Conv2d plane(1, 2, {3, 1}, {.padding = {1, 0}});
  EXPECT_EQ(plane(ones({1, 1, 5, 4})).shape(), (Shape{1, 2, 5, 4}));
  EXPECT_EQ(plane.parameters().size(), 2);
}

TEST(Conv, BadSettingsAreNamed) {
  const Tensor x = ones({1, 4, 5, 5});
  const Tensor w = ones({2, 4, 3, 3});
  EXPECT_THAT([] { nn::Conv2d(3, 4, 1, {.groups = 2}); }, fails_with("Conv2d: 2 groups"));
  EXPECT_THAT([&] { conv2d(x, ones({2, 3, 3, 3})); }, fails_with("do not fit"));
  EXPECT_THAT([&] { conv1d(x, w); }, fails_with("[batch, channels, length]"));
  EXPECT_THAT([&] { conv2d(x, w, ones({3})); }, fails_with("the bias f32[3]"));
  EXPECT_THAT([&] { conv2d(x, w, {}, {.stride = 0}); }, fails_with("the stride is 0"));
  EXPECT_THAT([&] { conv2d(x, w, {}, {.dilation = 3}); }, fails_with("the window spans 7"));
  EXPECT_THAT([&] { max_pool2d(x, 2, {.padding = 2}); }, fails_with("at most half"));
  EXPECT_THAT([&] { max_pool1d(ones({1, 1, 4}), {2, 2}); }, fails_with("2 numbers"));
}

TEST(EMA, AveragesInTheStepAndLendsItsValues) {
  Parameter w(scalar(8.0F));
  EMA ema({&w}, 0.75);
  auto step = compile([&] {
    w = w - 4;
    ema.update();
  });
  step();
  step();
  EXPECT_EQ(values(ema.average(w)), Values{5.25});
  ema.apply();
  EXPECT_EQ(values(w), Values{5.25});
  ema.apply();
  ema.restore();
  ema.restore();
  EXPECT_EQ(values(w), Values{0});
  step();
  EXPECT_EQ(values(ema.average(w)), Values{2.9375});
  EXPECT_THAT([&] { ema.average(Parameter(ones({}))); }, fails_with("not one of those"));
}

TEST(EMA, AStepThatFailsOrIsOnlyPreparedLeavesNothingToRestore) {
  Parameter w(scalar(8.0F));
  EMA ema({&w});
  w = scalar(3.0F);
  auto step = compile([&](bool throws) {
    ema.apply();
    if (throws) throw Error("the user's own");
  });
  step.prepare(false);
  EXPECT_THAT([&] { step(true); }, fails_with("own"));
  ema.restore();
  EXPECT_EQ(values(w), Values{3});
}

TEST(BatchNorm, OnlyCountsAnEmptyBatch) {
  nn::BatchNorm norm(2);
  auto step = compile([&](const Tensor& x) { return grad(sum(norm(x)), norm.weight); });
  EXPECT_EQ(values(step(zeros({0, 2, 3}))), (Values{0, 0}));
  EXPECT_EQ(values(concat({norm.running_mean, norm.running_var}, 0)), (Values{0, 0, 1, 1}));
  EXPECT_EQ(values(norm.num_batches_tracked), Values{1});
}

TEST(EMA, RefusesToTrainOnFromTheAverages) {
  Parameter w(scalar(1.0F));
  EMA ema({&w}, 0.5);
  auto step = compile(
      [&] {
        w = w + 2;
        ema.update();
      },
      {.record_once = true});
  step();
  ema.apply();
  EXPECT_THAT([&] { step(); }, fails_with("call restore"));
  ema.restore();
  step();
  EXPECT_EQ(values(stack({w, ema.average(w)}, 0)), (Values{5, 3.5}));
}

}  // namespace
}  // namespace gradatim
