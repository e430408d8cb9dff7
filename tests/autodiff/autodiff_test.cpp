#include <gradatim/pure.h>

#include "support/tensors.h"
#include "tensor/capture.h"

namespace gradatim {
namespace {

using testing::AllOf;
using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensor&)>;

// The slope of `f` at `x` along `direction`, by central differences.
Values slope_of(const Function& f, const Tensor& x, const Tensor& direction) {
  constexpr double kStep = 1e-6;
  auto step = compile(f);
  const Tensor above = step(x + kStep * direction);
  return values((above - step(x - kStep * direction)) / (2 * kStep));
}

TEST(Grad, SumsOverEveryPath) {
  const Tensor x = scalar(3.0F);
  const Tensor y = x * x;
  const Tensors gradients = grad(y * x + y, {x, y, scalar(1.0F)}, {.allow_unused = true});
  EXPECT_EQ(values(stack(gradients, 0)), (Values{33, 4, 0}));
}

TEST(Grad, TellsAValueFromItsUnchangedCopy) {
  const Tensor x = tensor({1.0F});
  for (const Tensor& copy : {reshape(x, {1}), astype(x, DType::f32), broadcast_to(x, {1}),
                             pad(x, 0, 0, 0), pow(x, 1), dropout(x, 0)}) {
    EXPECT_EQ(values(concat(grad(2 * x + 3 * copy, {x, copy}), 0)), (Values{5, 3}));
  }
}

TEST(Grad, FlowsThroughAValueThatWasReadButNotOneThatWasEvaluated) {
  const Tensor x = scalar(3.0F);
  const Tensor y = square(x);
  EXPECT_EQ(y.item<float>(), 9);
  EXPECT_EQ(grad(y, x).item<float>(), 6);
  EXPECT_THAT([&] { grad(evaluate(y), x); }, fails_with("not computed from"));
}

TEST(Grad, HasTheDtypeOfItsTensor) {
  const Tensor x = evaluate(ones({1}, DType::bf16));
  const Tensor gradient = grad(sum(take(x, zeros({512}, DType::i64)) + x), x);
  EXPECT_EQ(gradient.dtype(), DType::bf16);
  EXPECT_EQ(gradient.item<float>(), 1024);
}

// The expected values are PyTorch's.
TEST(Grad, ChoosesAsPyTorchDoesWhereThereIsNoDerivative) {
  struct Case {
    const char* name;
    Function f;
    std::vector<float> at;
    Values expected;
  };
  using X = const Tensor&;
  const std::vector<Case> cases = {
      {"relu", [](X x) { return relu(x); }, {-1, 0, 1, kNaN}, {0, 0, 1, 1}},
      {"abs", [](X x) { return abs(x); }, {-1, 0, 1}, {-1, 0, 1}},
      {"sqrt", [](X x) { return sqrt(x); }, {0, 4}, {kInfinity, 0.25}},
      {"rsqrt", [](X x) { return rsqrt(x); }, {0, 4}, {-kInfinity, -0.0625}},
      {"clamp", [](X x) { return clamp(x, 0, 1); }, {-1, 0, 0.5, 1, 2}, {0, 1, 1, 1, 0}},
      {"maximum", [](X x) { return maximum(x, 1); }, {0, 1, 2, kNaN}, {0, 0.5, 1, 1}},
      {"amax", [](X x) { return amax(x); }, {3, 1, 3}, {0.5, 0, 0.5}},
      {"x^0", [](X x) { return pow(x, 0); }, {0, 2}, {0, 0}},
      {"x^2.5", [](X x) { return pow(x, 2.5); }, {0, 4}, {0, 20}},
      {"0^x", [](X x) { return pow(0, x); }, {0, 2}, {0, 0}},
      {"softplus", [](X x) { return softplus(x); }, {0, 100, -200}, {0.5, 1, 0}},
      {"logsumexp", [](X x) { return logsumexp(x); }, {-kInfinity, 0}, {0, 1}},
      {"where", [](X x) { return where(x > 0, sqrt(x), 0); }, {-1, 4}, {kNaN, 0.25}},
      {"floor", [](X x) { return floor(x); }, {0.5}, {0}},
      {"remainder", [](X x) { return remainder(-7, x); }, {2, -2}, {4, -3}},
  };
  for (const auto& [name, f, at, expected] : cases) {
    const Tensor x = tensor(at, {std::ssize(at)});
    EXPECT_THAT(values(grad(sum(f(x)), x)), near(expected, 1e-5)) << name;
  }
}

TEST(Grad, OfAGradient) {
  const Tensor x = scalar(2.0);
  Tensor y = pow(x, 4);
  for (const double expected : {32, 48, 48, 24, 0}) {
    y = grad(y, x);
    EXPECT_NEAR(y.item<double>(), expected, 1e-12);
  }
}

TEST(Grad, OfCompositesMatchesFiniteDifferencesToSecondOrder) {
  using X = const Tensor&;
  const std::vector<std::pair<const char*, Function>> cases = {
      {"rms_norm", [](X x) { return rms_norm(x, select(x, 0, 1)); }},
      {"layer_norm", [](X x) { return layer_norm(x, select(x, 0, 1), select(x, 0, 2)); }},
      {"linear_cross_entropy",
       [](X x) { return linear_cross_entropy(x, sin(x), tensor({1, -100, 3, 0})); }},
      {"attention",
       [](X x) {
         const Tensor keys = reshape(x, {1, 4, 4});
         return attention(reshape(x, {2, 2, 4}), keys, cos(keys), {.causal = true});
       }},
      {"attention with a trained mask and dropout",
       [](X x) {
         const Tensor heads = reshape(x, {1, 4, 4});
         manual_seed(3);
         return attention(heads, heads, heads, {.mask = x, .dropout = 0.25});
       }},
  };
  const Tensor x = wavy({4, 4});
  const Tensor direction = wavy({4, 4}, 1);
  for (const auto& [name, f] : cases) {
    const Function loss = [&f = f](X at) { return sum(sin(f(at))); };
    const Function slope = [&](X at) { return sum(grad(loss(at), at) * direction); };
    EXPECT_THAT(values(slope(x)), near(slope_of(loss, x, direction))) << name;
    EXPECT_THAT(values(sum(grad(slope(x), x) * direction)), near(slope_of(slope, x, direction)))
        << name;
  }
}

TEST(Grad, KeepsTheScopeAndLineOfTheForwardOp) {
  Tensors inputs = {scalar(1.0F)};
  const Tensor y = [&] {
    const Scope scope("layer");
    return sin(inputs[0]);
  }();
  const int line = __LINE__ - 2;
  const ir::Graph graph = capture(inputs, {grad(y, inputs[0])});
  EXPECT_EQ(graph.ops().back().origin, (ir::Origin{"layer", __FILE__, line, Phase::backward}));
}

TEST(Grad, RefusesWhatHasNoGradient) {
  const Tensor x = tensor({1.0F, 2.0F});
  EXPECT_THAT([&] { grad(x, x); }, AllOf(fails_with("f32[2]"), fails_with(line_here())));
  EXPECT_THAT([&] { grad(sum(x), arange(2)); }, fails_with("i64[2] has no gradient"));
  EXPECT_THAT([&] { vjp({x}, {x}, {sum(x)}); }, fails_with("its cotangent is f32[]"));
}

TEST(Grad, RefusesWhatTheResultWasNotComputedFrom) {
  const Tensor x = tensor({1.0F, 2.0F, 3.0F, 4.0F}, {2, 2});
  const Tensor loss = sum(square(x));
  const Tensor column = select(x, 1, 0);
  const Parameter w(scalar(1.0F));
  const auto unused = fails_with("not computed from");
  EXPECT_THAT([&] { grad(loss, column); }, AllOf(unused, fails_with(line_here())));
  EXPECT_THAT([&] { grad(loss, {x, column}); }, fails_with("f32[2] at position 1"));
  EXPECT_THAT([&] { grad(loss, w); }, unused);
  EXPECT_THAT([&] { vjp({x}, {column}, {x}); }, unused);
  EXPECT_THAT([&] { compile([&] { return grad(loss, w); })(); }, unused);
  const auto first = assume_pure([](const Tensor& a, const Tensor& /*b*/) { return sum(a); });
  EXPECT_THAT([&] { grad(first(x, column), column); }, unused);

  EXPECT_EQ(values(grad(loss, column, {.allow_unused = true})), (Values{0, 0}));
  EXPECT_EQ(values(grad(loss, w, {.allow_unused = true})), Values{0});
}

TEST(Grad, IsZeroThroughAStepFunctionOrAStop) {
  const Tensor x = scalar(2.5F);
  const auto rounded = assume_pure([](const Tensor& a) { return floor(a); });
  for (const Tensor& y : {astype(x > 0, DType::f32), stop_gradient(x), rounded(x)})
    EXPECT_EQ(values(grad(y, x)), Values{0});
}

TEST(Grad, RefusesWhatANoGradHides) {
  const Tensor x = scalar(2.0F);
  Parameter w(scalar(1.0F));
  const Tensor before = square(x);
  const NoGrad no_grad;
  EXPECT_THAT([&] { grad(square(x), x); }, fails_with("under NoGrad"));
  EXPECT_THAT([&] { grad(w * x, w); }, fails_with("under NoGrad"));
  EXPECT_THAT([&] { grad(w * x, {&w}); }, fails_with("under NoGrad"));
  const Tensor slope = grad(before, x);
  EXPECT_EQ(values(slope), Values{4});
  EXPECT_THAT([&] { grad(slope, x); }, fails_with("under NoGrad"));
}

TEST(Vjp, SumsOverTheOutputs) {
  const Tensor x = tensor({1.0F, 2.0F});
  const Tensors gradients = vjp({square(x), sum(x)}, {x}, {tensor({1.0F, 10.0F}), scalar(0.5F)});
  EXPECT_EQ(values(gradients[0]), (Values{2.5, 40.5}));
}

TEST(Stopping, ByStopGradientAndByNoGrad) {
  const Tensor x = scalar(2.0F);
  EXPECT_EQ(grad(stop_gradient(3 * x) * x, x).item<float>(), 6);
  Tensor tripled;
  {
    const NoGrad outer;
    {
      const NoGrad inner;
    }
    tripled = 3 * x;
  }
  EXPECT_EQ(grad(tripled * x, x).item<float>(), 6);
}

TEST(Stopping, NoGradDoesNotLeakIntoASharedBody) {
  const Tensor x = tensor({1.0, 0.0});
  constexpr double kEps = 3.5;  // No other test has recorded this body.
  {
    const NoGrad no_grad;
    rms_norm(x, {}, kEps);
  }
  EXPECT_THAT(values(grad(sum(rms_norm(x, {}, kEps)), x)), near({0.4375, 0.5}));
}

TEST(Parameters, TiedOnesGetOneSummedGradient) {
  Parameter embedding(scalar(2.0F));
  Parameter head;
  head.tie(embedding);
  const Gradients gradients = grad(3 * embedding + square(head), std::vector{&embedding, &head});
  ASSERT_EQ(gradients.size(), 1);
  EXPECT_EQ(gradients[0].parameter, &embedding);
  EXPECT_EQ(gradients[0].value.item<float>(), 7);
}

TEST(Parameters, FrozenAndUnusedOnesAreLeftOut) {
  Parameter frozen(scalar(3.0F));
  Parameter unused(scalar(1.0F));
  Parameter trained(scalar(2.0F));
  frozen.freeze();
  const Gradients gradients = grad(frozen * trained, std::vector{&frozen, &unused, &trained});
  ASSERT_EQ(gradients.size(), 1);
  EXPECT_EQ(gradients[0].parameter, &trained);
  EXPECT_EQ(gradients[0].value.item<float>(), 3);
}

TEST(Parameters, SumTheirVersionsButPassNothingThroughAnAssignment) {
  Parameter w(scalar(2.0F));
  const Tensor before = 3 * w;
  w = 10 * w;
  EXPECT_EQ(grad(before + 4 * w, std::vector{&w})[0].value.item<float>(), 7);
}

TEST(CustomRule, ReplacesTheGradientAndNotTheValue) {
  const auto straight_through =
      custom_vjp([](const Tensors& in) { return Tensors{round(in[0]) + in[1], in[1] * 2}; },
                 [](const Tensors&, const Tensors&, const Tensors& cotangents) {
                   return Tensors{cotangents[0] + cotangents[1], Tensor()};
                 });
  const Tensor x = scalar(1.25F);
  const Tensor y = scalar(4.0F);
  const Tensors results = straight_through({x, y});
  EXPECT_EQ(values(stack(results, 0)), (Values{5, 8}));
  EXPECT_EQ(values(stack(grad(3 * results[0], {x, y}), 0)), (Values{3, 0}));
}

TEST(CustomRule, HasASecondDerivativeThroughItsOutputs) {
  const auto my_exp = custom_vjp([](const Tensors& in) { return Tensors{exp(in[0])}; },
                                 [](const Tensors&, const Tensors& out, const Tensors& cotangents) {
                                   return Tensors{cotangents[0] * out[0]};
                                 });
  const Tensor x = scalar(0.5);
  EXPECT_NEAR(grad(grad(my_exp({2 * x})[0], x), x).item<double>(), 4 * std::exp(1.0), 1e-12);
}

TEST(CustomRule, RefusesACapturedTensorAndAWrongResult) {
  const Tensor x = scalar(1.0F);
  const Tensor captured = scalar(2.0F);
  Tensors returned = {x};
  const auto scale =
      custom_vjp([&](const Tensors& in) { return Tensors{in[0] * captured}; },
                 [&](const Tensors&, const Tensors&, const Tensors&) { return returned; });
  const Tensor y = scale({x})[0];
  EXPECT_EQ(grad(y, x).item<float>(), 1);
  EXPECT_THAT([&] { grad(y, captured); }, fails_with("pass that tensor as an input"));
  returned = {};
  EXPECT_THAT([&] { grad(y, x); }, fails_with("0 gradients for 1 inputs"));
  returned = {zeros({2})};
  EXPECT_THAT([&] { grad(y, x); }, fails_with("f32[2] as the gradient of input 0"));
}

TEST(CompiledResults, AreAnErrorOnlyIfTheGradientWouldCrossThem) {
  Parameter inside(scalar(2.0F));
  Parameter outside(scalar(3.0F));
  auto step = compile([&](const Tensor& x) { return x * inside; });
  auto negate = compile([](const Tensor& x) { return -x; });
  const Tensor x = scalar(1.0F);
  const Tensor y = negate(step(x + 1));
  EXPECT_THAT([&] { grad(y, x); }, fails_with("call grad inside the step"));
  EXPECT_THAT([&] { grad(y, std::vector{&inside}); }, fails_with("compiled step"));
  EXPECT_EQ(grad(y * outside, std::vector{&outside})[0].value.item<float>(), -4);
  EXPECT_EQ(grad(square(y), y).item<float>(), -8);
  EXPECT_EQ(grad(stop_gradient(y) * x, x).item<float>(), -4);
}

TEST(CompiledResults, AreDataToALaterStep) {
  Parameter w(scalar(2.0F));
  auto step = compile([&](const Tensor& carried) {
    const Tensor next = carried * w;
    return std::pair{next, grad(next, w)};
  });
  EXPECT_EQ(step(step(scalar(3.0F)).first).second.item<float>(), 6);
}

}  // namespace
}  // namespace gradatim
