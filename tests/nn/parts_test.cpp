// What tests/python/test_parts.py cannot compare with PyTorch: refusals, text, and the compiler's
// view.
#include <gradatim/gradatim.h>

#include <sstream>

#include "support/tensors.h"

namespace gradatim {
namespace {

std::string printed(const Tensor& x) { return (std::ostringstream() << x).str(); }

TEST(Printing, GivesEachRowALine) {
  EXPECT_EQ(printed(Tensor()), "undefined");
  EXPECT_EQ(printed(tensor({0.1F, 2.0F})), "f32[2] {0.1, 2}");
  EXPECT_EQ(printed(scalar(2.5F)), "f32[] {2.5}");
  EXPECT_EQ(printed(tensor({1, -20})), "i32[2] {1, -20}");
  EXPECT_EQ(printed(zeros({2, 0})), "f32[2,0] {}");
  EXPECT_EQ(printed(tensor({1, -20, 3, 4}, {2, 2})), "i32[2,2]\n{{  1, -20},\n {  3,   4}}");
  EXPECT_EQ(printed(reshape(arange(4), {2, 2, 1})),
            "i64[2,2,1]\n{{{0},\n  {1}},\n\n {{2},\n  {3}}}");
}

TEST(Printing, ShowsTheEdgesOfALargeTensor) {
  EXPECT_EQ(printed(arange(1000)), "i64[1000] {0, 1, 2, ..., 997, 998, 999}");
  EXPECT_EQ(count_of(printed(ones({100, 100})), "\n"), 7);
}

// Assigning to the result could only have changed a temporary.
static_assert(!std::is_assignable_v<decltype(Tensor()[0]), Tensor>);

TEST(Subscripts, ThatAreWrongNameTheirLine) {
  const Tensor x = ones({3, 4});
  EXPECT_THAT([&] { x[3]; }, fails_with(line_here()));
  EXPECT_THAT(([&] { x[{0, 0, 0}]; }), fails_with("too few axes"));
  EXPECT_THAT(([&] { x[{Ellipsis{}, Ellipsis{}}]; }), fails_with("one Ellipsis"));
  EXPECT_THAT([&] { x[x > 0]; }, fails_with("apply a mask with where"));
  EXPECT_THAT([&] { values(x[tensor({-4})]); }, fails_with("index -4"));
  // As one flat index, this would be in range.
  EXPECT_THAT(([&] { values(x[{tensor({0}), tensor({5})}]); }), fails_with("index 5"));
}

TEST(Parts, RefuseWhatWouldSilentlyMeanSomethingElse) {
  EXPECT_THAT([] { mse_loss(ones({4, 1}), ones({4})); }, fails_with("shapes are equal"));
  EXPECT_THAT([] { binary_cross_entropy(full({1}, 2), ones({1})); }, fails_with("with_logits"));
  EXPECT_THAT([] { huber_loss(ones({1}), ones({1}), 0); }, fails_with("must be positive"));
  EXPECT_THAT([] { cross_entropy(ones({1, 2}), arange(1), {.label_smoothing = 2}); },
              fails_with("from 0 to 1"));
  EXPECT_THAT([] { linear_cross_entropy(ones({1, 2}), eye(2), arange(1), {Reduction::none}); },
              fails_with("use cross_entropy"));
  EXPECT_THAT([] { values(one_hot(tensor({4}), 4)); }, fails_with("index 4"));
  EXPECT_THAT([] { split(ones({5}), {2, 2}); }, fails_with("do not add up"));
  EXPECT_THAT([] { flatten(ones({2, 3}), 1, 0); }, fails_with("comes after"));
  EXPECT_THAT([] { bernoulli(full({1}, 1.5)); }, fails_with("from 0 to 1"));
  EXPECT_THAT([] { nn::GroupNorm(4, 6); }, fails_with("must divide"));
  EXPECT_THAT([] { nn::MultiheadAttention(6, 4); }, fails_with("must divide"));
  EXPECT_THAT([] { nn::LSTM(2, 3)(ones({4, 2})); }, fails_with("[length, batch, 2]"));
  EXPECT_THAT([] { nn::GRU(2, 3)(ones({4, 1, 2}), nn::RecurrentState{ones({1, 3})}); },
              fails_with("[1,1,3]"));
  EXPECT_THAT([] { nn::Sequential{relu}.at<nn::Linear>(0); }, fails_with("is no Linear"));
  EXPECT_THAT([] { cosine_schedule(1, 0, 0); }, fails_with("at least 1"));

  nn::Linear layer(2, 2);
  EXPECT_THAT([&] { Muon{layer.parameters()}; }, fails_with("only matrices"));
  EXPECT_THAT([&] { SGD({&layer.bias}).set_group(layer, {}); }, fails_with("not made with"));
}

TEST(Sequential, PureOnesThatDifferInAFunctionShareNoRecording) {
  const auto twice = [](const Tensor& x) { return 2 * x; };
  const auto thrice = [](const Tensor& x) { return 3 * x; };
  using Pure = nn::PureModule<nn::Sequential>;
  nn::Sequential all{Pure{abs}, Pure{square}, Pure{twice}, Pure{thrice}};
  EXPECT_EQ(all(scalar(-2.0F)).item<float>(), 24);
}

TEST(Sequential, TakesModesAndScansAsALayer) {
  std::vector<nn::Sequential> blocks;
  while (blocks.size() < 3) blocks.push_back({nn::Linear(2, 2), nn::Dropout(), tanh});
  Tensor looped = ones({5, 2});
  for (nn::Sequential& block : blocks) {
    block.eval();
    looped = block(looped);
  }
  EXPECT_THAT(values(nn::scan_layers(blocks, ones({5, 2}))), near(values(looped)));
}

TEST(Layers, DropOutOnlyInTraining) {
  nn::MultiheadAttention attention(4, 2, {.dropout = 0.5});
  nn::PureModule<nn::GRU> gru(4, 4, {.layers = 2, .dropout = 0.5});
  const Tensor x = randn({3, 2, 4});
  EXPECT_NE(values(attention(x)), values(attention(x)));
  EXPECT_NE(values(gru(x).output), values(gru(x).output));
  attention.eval();
  gru.eval();
  EXPECT_EQ(values(attention(x)), values(attention(x)));
  EXPECT_EQ(values(gru(x).output), values(gru(x).output));
}

TEST(Groups, ChangeAStepThatWasRecordedOnce) {
  Parameter w(zeros({1}));
  SGD optimizer({&w}, {.lr = 1});
  auto step = compile([&] { optimizer.update(grad(sum(w), {&w})); }, {.record_once = true});
  step();
  optimizer.set_group({&w}, {.lr_scale = 0.5});
  step();
  EXPECT_EQ(values(w), Values{-1.5});
}

TEST(Jvp, WorksUnderNoGradAndRefusesAnUnusedInput) {
  const Tensor x = tensor({3.0});
  const Tensor y = square(x);
  const NoGrad no_grad;
  EXPECT_EQ(values(jvp({y}, {x}, {tensor({2.0})})[0]), Values{12});
  EXPECT_THAT([&] { jvp({y}, {x + 0}, {x}); }, fails_with("not computed from"));
  EXPECT_THAT([&] { jvp({y}, {x}, {ones({2})}); }, fails_with("its tangent is f32[2]"));
}

TEST(Vmap, MultipliesAllPositionsAtOnceAndDrawsForEach) {
  nn::Linear layer(32, 48);
  auto step = compile([&](const Tensor& xs) { return vmap(layer)(xs); });
  const Tensor xs = randn({64, 32});
  EXPECT_THAT(values(step(xs)), near(values(layer(xs)), 1e-5));
  EXPECT_THAT(step.ir("fused"), testing::HasSubstr("f32[64,48] = contract"));

  const Tensor draws = vmap([](const Tensor& x) { return x + rand({}); })(zeros({2}));
  EXPECT_NE(values(draws[0]), values(draws[1]));
}

}  // namespace
}  // namespace gradatim
