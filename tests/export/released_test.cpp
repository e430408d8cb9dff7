// A file of each version of the format, which every later release must open whole. Never rewrite
// one.
#include "export/fixture.h"

namespace gradatim {
namespace {

using testing::ElementsAre;

// The entry points of version-1.gstep, as they were recorded, so that results have something
// independent of the file to agree with. Between them they use every kind of op and composite.
struct Model : nn::Module<Model> {
  Parameter filter{astype(wavy({2, 1, 2, 2}), DType::f32)};
  Parameter head{astype(wavy({3, 2}, 1), DType::f32)};
  Parameter tied;
  Parameter gain{ones({2})};
  Buffer calls{scalar(0)};

  Model() {
    tied.tie(head);
    gain.freeze();
  }
  void fields(auto& visit) {
    visit("filter", filter);
    visit("head", head);
    visit("tied", tied);
    visit("gain", gain);
    visit("calls", calls);
  }

  Tensor forward(const Tensor& x) {
    calls = calls + 1;
    gain = gain * 1.25;
    check(x == x, "no NaN");
    const Tensor y = avg_pool2d(max_pool2d(conv2d(x, filter, {}), 2, {.stride = 1}), 1);
    const auto mix = [](const Tensor& z) {
      return attention(z, z, z, {.causal = true, .dropout = 0.25});
    };
    const Tensor mixed = reshape(checkpoint(mix)(y), {-1, 2});
    const auto cell = [&](const Tensor& h, const Tensor& row) {
      return std::pair(tanh(h + row * tensor({1.0F, -2.0F})), h);
    };
    const auto norm = [](const Tensor& z, const Tensor& weight) {
      return rms_norm(z, weight) + layer_norm(z, weight, weight, 0.1);
    };
    const Tensor rows = assume_pure(norm)(scan(cell, ones({2}), mixed).second, gain.value());
    return linear_cross_entropy(rows + take(tied, scalar(1), 0), head,
                                remainder(arange(rows.size(0)), 3));
  }
};

Tensor all_the_rest(const Tensor& x) {
  const Tensor n = astype(x * 7, DType::i64);
  const Tensor bits = ((~n & 6) | 1) ^ remainder(n, 3);
  const Tensor smooth = expm1(-abs(x)) + log1p(x * x) + log(sqrt(exp(x))) + sin(x) * cos(x) +
                        erf(x) / sigmoid(x) + pow(2, x);
  const Tensor rough = floor(x) + ceil(x) + round(x) + minimum(x, 0) + maximum(x, 0) +
                       where((x < 0) | (x <= 1) | (x != 2), bits, 0);
  const Tensor joined = concat({cumsum(smooth, 0), slice(stop_gradient(rough), 0, 1, 3)}, 0);
  return scatter_add(joined, 0, arange(2), stack({amax(x), amin(x)}, 0));
}

struct Live {
  Model model;
  AdamW optimizer{model, {.lr = 0.1}};

  Tensor train(const Tensor& x) {
    Tensor loss = model(x);
    optimizer.update(grad(loss, model));
    return loss;
  }
};

Tensor picture(std::int64_t batch) {
  return evaluate(astype(wavy({batch, 1, 4, 4}, 2), DType::f32));
}

// It was saved after `manual_seed(5)` and one step of training.
TEST(Released, Version1) {
  manual_seed(5);
  Live live;
  auto train = compile([&](const Tensor& x) { return live.train(x); });
  train(picture(1));

  ExportedStep step = load(GRADATIM_FILES "/version-1.gstep");
  for (int i = 0; i < 3; ++i)
    EXPECT_THAT(values(step.run("train", {picture(1)})[0]), near(values(train(picture(1))), 1e-4));
  EXPECT_THAT(values(step.run("loss", {picture(2)})[0]),
              near(values(live.model(picture(2))), 1e-4));
  EXPECT_THAT(values(step.read_state("tied")), near(values(live.model.head), 1e-4));
  EXPECT_THAT(values(step.read_state("calls")), ElementsAre(5));
  EXPECT_TRUE(step.parameters().at(2)->frozen());

  const Tensor x = tensor({-1.5F, 0.25F, 2.0F});
  EXPECT_THAT(values(step.run("rest", {x})[0]), near(values(all_the_rest(x)), 1e-5));

  const Tensor y = picture(1);
  manual_seed(6);
  const Tensor slope = compile([&] { return grad(step.run("loss", {y})[0], y); })();
  manual_seed(6);
  EXPECT_THAT(values(slope), near(values(grad(live.model(y), y)), 1e-3));
}

// Its one entry point is the gradient of sum(square(mark_sharding(x, mesh, spec))).
TEST(Released, Version2) {
  ExportedStep step = load(GRADATIM_FILES "/version-2.gstep");
  EXPECT_THAT(values(step(tensor({1.0F, 2.0F, 3.0F, 4.0F}))[0]), ElementsAre(2, 4, 6, 8));
  EXPECT_EQ(count_of(step.ir("recorded"), R"(mark_sharding[mesh="a:2,b:2", spec="a+b"])"), 2);
}

// Its one entry point takes x[1,1,4,1] and documents[4]. It gives y = attention(0 * x, 0 * x, x,
// {.causal = true, .window = 2, .documents = documents}) and the gradient of sum(y).
TEST(Released, Version3) {
  ExportedStep step = load(GRADATIM_FILES "/version-3.gstep");
  const std::vector<Tensor> results =
      step(reshape(tensor({1.0F, 2.0F, 4.0F, 8.0F}), {1, 1, 4, 1}), tensor({0, 0, 0, 1}));
  EXPECT_THAT(values(results[0]), ElementsAre(1, 1.5, 3, 8));
  EXPECT_THAT(values(results[1]), ElementsAre(1.5, 1, 0.5, 1));
}

}  // namespace
}  // namespace gradatim
