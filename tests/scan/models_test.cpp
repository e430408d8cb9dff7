// Whole models under `scan_layers`, checkpoints and budgets.
#include <gradatim/gradatim.h>

#include "support/budget.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AnyOf;
using testing::Each;

std::unique_ptr<nn::CausalLM> make_model(bool is_llama, std::int64_t layers, bool scans = false) {
  manual_seed(1);
  if (is_llama) {
    return std::make_unique<nn::LlamaForCausalLM>(nn::LlamaConfig{.vocab_size = 50,
                                                                  .hidden_size = 32,
                                                                  .intermediate_size = 64,
                                                                  .num_hidden_layers = layers,
                                                                  .num_attention_heads = 4,
                                                                  .num_key_value_heads = 2,
                                                                  .tie_word_embeddings = true,
                                                                  .attention_dropout = 0.2,
                                                                  .initializer_range = 0.2,
                                                                  .scan_layers = scans});
  }
  return std::make_unique<nn::GPT2LMHeadModel>(nn::GPT2Config{.vocab_size = 50,
                                                              .n_positions = 64,
                                                              .n_embd = 32,
                                                              .n_layer = layers,
                                                              .n_head = 4,
                                                              .initializer_range = 0.2,
                                                              .scan_layers = scans});
}

Tensor tokens() { return evaluate(remainder(reshape(arange(96) * 7, {2, 48}), 50)); }

// Two steps' losses, and then the weights.
Values train(nn::CausalLM& model, bool squeezes = false) {
  SGD optimizer(model, {.lr = 0.1, .momentum = 0.9});
  const auto function = [&](const Tensor& ids) {
    Tensor loss = model.loss(ids, ids);
    optimizer.update(grad(loss, model));
    return loss;
  };
  auto step =
      compile(function, {.memory_budget = squeezes ? least_budget(function, {}, tokens()) : 0});
  Values seen = {step(tokens()).item<double>(), step(tokens()).item<double>()};
  for (Parameter* parameter : model.parameters()) {
    const Values weights = values(*parameter);
    seen.insert(seen.end(), weights.begin(), weights.end());
  }
  return seen;
}

class Model : public testing::TestWithParam<bool> {};

TEST_P(Model, TrainsAlikeWithScannedAndCheckpointedLayersAndABudget) {
  const Values plain = train(*make_model(GetParam(), 3));
  for (const int features : {1, 2, 3, 4, 5, 7}) {
    const auto model = make_model(GetParam(), 3, (features & 1) != 0);
    if ((features & 2) != 0) {
      nn::mark_checkpointed_modules(*model, {GetParam() ? "LlamaDecoderLayer" : "GPT2Block"});
      nn::mark_pure_modules(*model, {GetParam() ? "LlamaMLP" : "GPT2Block"});
    }
    EXPECT_THAT(train(*model, (features & 4) != 0), near(plain, 2e-5)) << features;
  }
}

INSTANTIATE_TEST_SUITE_P(LlamaAndGpt2, Model, testing::Bool());

TEST(ScanLayers, ReadsTheWeightsWhereTheyLie) {
  const auto plan_for = [](std::int64_t layers) {
    const auto model = make_model(true, layers, true);
    model->eval();
    auto step = compile([&](const Tensor& ids) { return model->loss(ids, ids); });
    step.prepare(tokens());
    return step.report();
  };
  const Report shallow = plan_for(2);
  const Report deep = plan_for(20);
  EXPECT_EQ(deep.calls, shallow.calls);
  EXPECT_EQ(deep.arena_bytes, shallow.arena_bytes);
}

struct Layer : nn::Module<Layer> {
  nn::Linear linear{2, 2};
  double listed = 1;
  double unlisted = 1;
  void fields(auto& visit) {
    visit("linear", linear);
    visit("listed", listed);
  }
  Tensor forward(const Tensor& x) { return linear(x) * listed * unlisted; }
};

TEST(ScanLayers, NamesHowTheLayersDiffer) {
  const auto with = [](const std::function<void(Layer&)>& change) {
    return [change] {
      std::vector<Layer> layers(3);
      change(layers[2]);
      nn::scan_layers(layers, ones({2}));
    };
  };
  EXPECT_THAT(with([](Layer& l) { l.linear = nn::Linear(2, 3); }),
              fails_with("linear.weight is f32[2,2] in layer 0 and f32[3,2] in layer 2"));
  EXPECT_THAT(with([](Layer& l) { l.linear.bias.freeze(); }),
              fails_with("a frozen f32[2] in layer 2"));
  EXPECT_THAT(with([](Layer& l) { l.listed = 2; }), fails_with("but listed is"));
  EXPECT_THAT(with([](Layer& l) { l.eval(); }), fails_with("in eval mode in layer 2"));
  EXPECT_THAT(with([](Layer& l) { l.unlisted = 2; }), fails_with("value=2.0"));
  EXPECT_THAT(with([](Layer& l) { l.listed = 2; }), fails_with("models_test.cpp"));
}

struct Shifted : nn::Module<Shifted> {
  Parameter weight{evaluate(rand({2}))};
  void fields(auto& visit) { visit("weight", weight); }
  Tensor forward(const Tensor& x, const Tensor& shift) { return x * weight + shift; }
};

TEST(ScanLayers, TakesALayersOwnWeightAsAnArgumentToo) {
  std::vector<Shifted> layers(3);
  const Tensor shift = layers[0].weight;
  Tensor looped = ones({2});
  for (Shifted& layer : layers) looped = layer(looped, shift);
  const Tensor scanned = nn::scan_layers(layers, ones({2}), shift);
  EXPECT_THAT(values(scanned), near(values(looped)));
  EXPECT_THAT(values(grad(sum(scanned), shift)), near(values(grad(sum(looped), shift))));
}

TEST(Budget, LowersThePeakStepByStepAndKeepsTheGradients) {
  const auto model = make_model(true, 8);
  for (Parameter* parameter : model->parameters()) *parameter = evaluate(*parameter);
  const auto function = [&](const Tensor& ids) {
    std::vector<Tensor> flat;
    for (const Gradient& g : grad(model->loss(ids, ids), *model))
      flat.push_back(reshape(g.value, {-1}));
    return concat(flat, 0);
  };
  const auto run = [&](std::int64_t budget) {
    auto step = compile(function, {.memory_budget = budget});
    manual_seed(2);
    Values gradients = values(step(tokens()));
    return std::pair{gradients, step.report()};
  };
  const auto [expected, unlimited] = run(0);
  const std::int64_t least = least_budget(function, {}, tokens());
  EXPECT_LT(run(least).second.arena_bytes, unlimited.arena_bytes / 2);
  std::int64_t previous = unlimited.peak_bytes();
  for (int i = 9; i >= 0; --i) {
    const std::int64_t budget = least + (unlimited.peak_bytes() - least) * i / 10;
    const auto [gradients, report] = run(budget);
    EXPECT_LE(report.peak_bytes(), std::min(budget, std::exchange(previous, report.peak_bytes())));
    EXPECT_THAT(gradients, near(expected, 1e-5));
    std::int64_t live = 0;
    for (const auto& [phase, bytes] : report.live_bytes) live += bytes;
    EXPECT_LE(report.arena_bytes, live + live / 20);
  }
  EXPECT_THAT([&] { run(least - 1); },
              fails_with("the least that works is " + std::to_string(least)));
}

TEST(Budget, DrawsTheSameMasksAgain) {
  Values first;
  for (const bool is_checkpointed : {false, true}) {
    const auto function = [&](const Tensor& x) {
      const auto drop = [&] { return dropout(x, 0.5); };
      const Tensor y = is_checkpointed ? checkpoint(drop)() : drop();
      return std::pair{y, grad(sum(y), x)};
    };
    const std::int64_t least = least_budget(function, {}, ones({64}));
    for (const std::int64_t budget : {least, least + 256, 1_MiB}) {
      manual_seed(3);
      const auto [y, gradient] = compile(function, {.memory_budget = budget})(ones({64}));
      if (first.empty()) first = values(y);
      EXPECT_EQ(values(y), first);
      EXPECT_EQ(values(gradient), first);
    }
  }
  EXPECT_THAT(first, Each(AnyOf(0, 2)));
}

TEST(Budget, KeepsSnapshotsOfALongScan) {
  const Tensor w = wavy({16, 16}) * 0.1;
  const auto function = [&](const Tensor& xs) {
    const auto cell = [&](const Tensor& h, const Tensor& x) {
      return std::pair{0.999 * h + 0.01 * sin(matmul(h, w) + x), std::tuple{}};
    };
    return grad(sum(scan(cell, zeros({2, 16}, DType::f64), xs).first), w);
  };
  const Tensor xs = wavy({10'007});
  auto unlimited = compile(function);
  const Values expected = values(unlimited(xs));
  auto step = compile(function, {.memory_budget = unlimited.report().peak_bytes() / 20});
  EXPECT_THAT(values(step(xs)), near(expected, 1e-6));
  const std::vector<Tradeoff> rows = step.tradeoffs();
  EXPECT_EQ(rows.front().peak_bytes, unlimited.report().peak_bytes());
  EXPECT_LT(rows.back().predicted_seconds, 1.6 * rows.front().predicted_seconds);
}

TEST(Budget, ShrinksTheChunksOfALoss) {
  const auto function = [](const Tensor& x, const Tensor& w) {
    return grad(linear_cross_entropy(x, w, zeros({4096}, DType::i64)), x);
  };
  EXPECT_LT(least_budget(function, {}, ones({4096, 4}), ones({8192, 4})), 20_MiB);
}

TEST(Budget, CountsOneGradientForAllTheChunksOfALoss) {
  const auto function = [](const Tensor& x, const Tensor& w) {
    return sum(square(grad(linear_cross_entropy(x, w, zeros({512}, DType::i64)), w)));
  };
  // The weights and their gradient take 64 MiB each, as would all the logits.
  EXPECT_LT(least_budget(function, {}, ones({512, 512}), ones({32768, 512})), 140_MiB);
}

TEST(Budget, KeepsEvenlySpacedValuesOfALongChain) {
  const auto function = [](const Tensor& x, const Tensor& w) {
    Tensor h = x;
    for (int i = 0; i < 100; ++i) h = tanh(matmul(h, w));
    return grad(sum(h), w);
  };
  // Twice the root of the length, and a few for the gradients.
  EXPECT_LT(least_budget(function, {}, ones({4096, 16}), ones({16, 16})), 26 * 256_KiB);
}

TEST(Budget, KeepsNoSquareForTheNorm) {
  Parameter w(zeros({512, 512}));
  AdamW optimizer({&w});
  auto step = compile(
      [&](const Tensor& x) { return optimizer.update(grad(sum(square(matmul(x, w))), {&w})); });
  step.prepare(ones({2, 512}));
  EXPECT_LT(step.report().arena_bytes, 3_MiB / 2);
}

TEST(Checkpoint, AppliesToTheLossOfAWholeModel) {
  const auto model = make_model(true, 1);
  model->mark_checkpointed();
  auto step = compile([&](const Tensor& ids) { return grad(model->loss(ids, ids), *model); });
  step.prepare(tokens());
  EXPECT_EQ(count_of(step.ir("optimized"), "optimization_barrier"), 1);
}

TEST(Budget, LetsUpdatesRunEarly) {
  std::vector<nn::Linear> layers;
  std::vector<Parameter*> parameters;
  for (int i = 0; i < 16; ++i) layers.emplace_back(256, 256);
  for (nn::Linear& layer : layers) parameters.push_back(&layer.weight);
  const nn::Embedding table(10, 256);
  AdamW optimizer(parameters);
  auto step = compile([&](const Tensor& ids) {
    Tensor x = table(ids);
    for (nn::Linear& layer : layers) x = tanh(layer(x));
    optimizer.update(grad(sum(x), parameters));
  });
  step.prepare(tensor({1, 2}));
  EXPECT_LT(step.report().arena_bytes, 2 * 256 * 256 * 4);
}

TEST(Budget, AnUpdateWaitsForACheckThatFollowsIt) {
  nn::Linear layer(256, 256);
  AdamW optimizer(layer, {.clip = 1});
  auto step = compile([&](const Tensor& x) {
    check(isfinite(optimizer.update(grad(sum(layer(x)), layer))), "the gradient is not finite");
  });
  step.prepare(ones({2, 256}));
  // The gradient, and no second copy of the moments.
  EXPECT_LT(step.report().arena_bytes, 2 * 256 * 256 * 4);
}

TEST(Budget, AllowsNoBreakAndNoNegativeSize) {
  auto step =
      compile([](const Tensor& x) { return x * (x + 1).item<float>(); }, {.memory_budget = 1_MiB});
  EXPECT_THAT([&] { step(ones({})); }, fails_with("a memory budget"));
  EXPECT_THAT([] { compile([] {}, {.memory_budget = -1}); }, fails_with("memory_budget is -1"));
}

}  // namespace
}  // namespace gradatim
