#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(AdamW, FollowsValuesWorkedByHand) {
  Parameter w(tensor({1.0}));
  AdamW optimizer({&w}, {.lr = 0.1, .beta1 = 0.5, .beta2 = 0.75, .eps = 1, .weight_decay = 0.5});
  auto step = compile([&](double gradient) { optimizer.update({{&w, tensor({gradient})}}); });
  // The moments are 1 and 1, or 2 and 4 without their bias: 1 * 0.95 - 0.1 * 2 / (2 + 1).
  step(2.0);
  EXPECT_NEAR(w.value().item<double>(), 0.95 - 0.2 / 3, 1e-12);
  // Now -0.5 and 1.75, or -2/3 and 4.
  step(-2.0);
  EXPECT_NEAR(w.value().item<double>(), (0.95 - 0.2 / 3) * 0.95 + 0.2 / 9, 1e-12);
}

TEST(AdamW, CountsStepsForEachParameter) {
  Parameter always(tensor({0.0F}));
  Parameter late(tensor({1.0F}));
  AdamW optimizer({&always, &late}, {.lr = 0.25, .weight_decay = 1});
  auto step = compile([&](bool both) {
    optimizer.update(grad(sum(both ? always + late : always.value()), {&always, &late}));
  });
  step(false);
  step(false);
  EXPECT_THAT(floats(late), ElementsAre(1));
  // A first step moves by the whole learning rate, after the decay.
  step(true);
  EXPECT_NEAR(late.value().item<float>(), 0.75 - 0.25, 1e-6);
}

TEST(AdamW, CanSpareNormsAndBiasesFromDecay) {
  Parameter matrix(ones({1, 1}));
  Parameter vector(ones({1}));
  AdamW optimizer({&matrix, &vector}, {.lr = 0.5, .weight_decay = 1, .decay_vectors = false});
  optimizer.update({{&matrix, zeros({1, 1})}, {&vector, zeros({1})}});
  EXPECT_THAT(floats(matrix), ElementsAre(0.5));
  EXPECT_THAT(floats(vector), ElementsAre(1));
}

TEST(AdamW, KeepsTheMomentsOfAHalfParameterInF32) {
  Parameter w(ones({1}, DType::f16));
  AdamW optimizer({&w}, {.lr = 0.25, .weight_decay = 0});
  // In f16 both this gradient's square and eps are zero.
  optimizer.update({{&w, full({1}, 1e-4, DType::f16)}});
  EXPECT_EQ(w.dtype(), DType::f16);
  EXPECT_THAT(floats(w), ElementsAre(0.75));
}

TEST(SGD, FollowsValuesWorkedByHand) {
  Parameter w(tensor({1.0F}));
  SGD optimizer({&w}, {.lr = 0.125, .momentum = 0.5, .weight_decay = 2});
  auto step = compile([&] { optimizer.update(grad(sum(square(w)), {&w})); });
  // With the decay, the gradient is 4 w. The velocity is 4, then 2 + 2, then 2 + 0.
  for (const float expected : {0.5F, 0.0F, -0.25F}) {
    step();
    EXPECT_THAT(floats(w), ElementsAre(expected));
  }
}

TEST(Optimizer, ClipsByTheNormOfAllGradientsTogether) {
  Parameter a(zeros({1}));
  Parameter b(zeros({2}));
  SGD optimizer({&a, &b}, {.lr = 1, .clip = 26});
  auto step = compile([&](const Tensor& scale) {
    return optimizer.update({{&a, scale * tensor({12})}, {&b, scale * tensor({3, 4})}});
  });
  EXPECT_FLOAT_EQ(step(scalar(1.0F)).item<float>(), 13);
  EXPECT_THAT(floats(b), ElementsAre(-3, -4));
  EXPECT_FLOAT_EQ(step(scalar(10.0F)).item<float>(), 130);
  EXPECT_THAT(floats(a), ElementsAre(FloatEq(-36)));
  EXPECT_THAT(floats(b), ElementsAre(FloatEq(-9), FloatEq(-12)));
}

TEST(Optimizer, ANewLearningRateCompilesNothing) {
  Parameter w(zeros({1}));
  SGD optimizer({&w});
  auto step = compile([&] { optimizer.update(grad(sum(w), {&w})); });
  for (const double lr : {1, 2, 4}) {
    optimizer.set_lr(lr);
    step();
  }
  EXPECT_THAT(floats(w), ElementsAre(-7));
  EXPECT_EQ(step.report().compilations, 1);
}

TEST(Optimizer, LeavesFrozenParametersAlone) {
  nn::Linear layer(1, 1, {.init_std = 0});
  layer.weight.freeze();
  SGD optimizer(layer, {.lr = 1});
  optimizer.update(grad(sum(layer(ones({1}))), layer));
  EXPECT_THAT(floats(layer.weight), ElementsAre(0));
  EXPECT_THAT(floats(layer.bias), ElementsAre(-1));
}

TEST(Optimizer, RefusesBadSettingsAndStrangeGradients) {
  Parameter w(ones({2}));
  Parameter other(ones({3}));
  EXPECT_THAT([&] { AdamW({&w}, {.lr = -1}); }, ThrowsMessage<Error>(HasSubstr("lr is -1")));
  EXPECT_THAT([&] { AdamW({&w}, {.beta2 = 1}); }, ThrowsMessage<Error>(HasSubstr("beta2")));
  SGD optimizer({&w});
  EXPECT_THAT([&] { optimizer.update({{&w, ones({2})}, {&other, ones({3})}}); },
              ThrowsMessage<Error>(HasSubstr("not made with")));
  EXPECT_THAT([&] { optimizer.update({{&w, ones({1})}}); }, ThrowsMessage<Error>(HasSubstr("[1]")));
  EXPECT_THAT(floats(w), ElementsAre(1, 1));
}

TEST(Optimizer, RefusesAnUpdateWithNoGradients) {
  nn::Linear layer(1, 1);
  AdamW optimizer(layer);
  auto step = compile([&] { optimizer.update(grad(sum(layer(ones({1}))), layer)); });
  {
    const NoGrad no_grad;
    EXPECT_THAT([&] { step(); }, fails_with("NoGrad"));
  }
  for (Parameter* parameter : layer.parameters()) parameter->freeze();
  EXPECT_THAT([&] { step(); }, fails_with("no gradients"));
}

TEST(Optimizer, KnowsItsRateInsideAStepAndAfterOneFails) {
  Parameter w(ones({1}));
  SGD optimizer({&w}, {.lr = 0.5});
  auto step = compile(
      [&](const Tensor& succeeds) {
        optimizer.set_lr(optimizer.lr() / 2);
        check(succeeds, "it fails");
        return optimizer.lr();
      },
      {.fullgraph = true});
  EXPECT_EQ(step(scalar(true)), 0.25);
  EXPECT_THAT([&] { step(scalar(false)); }, fails_with("it fails"));
  EXPECT_EQ(optimizer.lr(), 0.25);
}

}  // namespace
}  // namespace gradatim
