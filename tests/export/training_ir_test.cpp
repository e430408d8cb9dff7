// A stored graph is the recorded one: it can still be differentiated, and planned anew.
#include "export/fixture.h"

namespace gradatim {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using TrainingIr = StepFileTest;

nn::LlamaConfig tiny_llama() {
  return {.vocab_size = 50,
          .hidden_size = 16,
          .intermediate_size = 24,
          .num_hidden_layers = 2,
          .num_attention_heads = 2,
          .tie_word_embeddings = true,
          .attention_dropout = 0.2,
          .initializer_range = 0.3};
}

std::vector<Values> values_of(const std::vector<Tensor>& tensors) {
  std::vector<Values> all;
  for (const Tensor& x : tensors) all.push_back(values(x));
  return all;
}

std::vector<Values> gradients(const std::function<Tensor()>& loss,
                              const std::vector<Parameter*>& parameters) {
  manual_seed(3);
  return values_of(compile([&] {
    std::vector<Tensor> found;
    for (const Gradient& gradient : grad(loss(), parameters)) found.push_back(gradient.value);
    return found;
  })());
}

TEST_F(TrainingIr, ALoadedLlamaHasTheGradientsOfTheLiveOne) {
  for (const std::string op : {"call(", "checkpoint(", "scan["}) {
    SCOPED_TRACE(op);
    nn::LlamaConfig config = tiny_llama();
    config.scan_layers = op == "scan[";
    nn::LlamaForCausalLM model(config);
    if (op == "call(") nn::mark_pure_modules(model, {"LlamaDecoderLayer"});
    if (op == "checkpoint(") nn::mark_checkpointed_modules(model, {"LlamaDecoderLayer"});
    const Tensor tokens = evaluate(randint(0, 50, {2, 7}));
    const auto loss = [&](const Tensor& x) { return model.loss(x, x); };

    ExportedStep exported;
    exported.add_state("", model);
    exported.add("loss", loss, tokens);
    exported.save(path);
    ExportedStep step = load(path);
    EXPECT_EQ(step.ir("recorded"), exported.ir("recorded"));
    for (const std::string& part :
         {op, std::string("name=\"attention\""), std::string("mlp.up_proj")}) {
      EXPECT_THAT(step.ir("recorded"), HasSubstr(part));
    }
    EXPECT_EQ(gradients([&] { return step(tokens)[0]; }, step.parameters()),
              gradients([&] { return loss(tokens); }, model.parameters()));
  }
}

TEST_F(TrainingIr, KeepsNoGradInsideAndOutsideBodies) {
  const auto frozen_factor = [](const Tensor& x) {
    const Tensor factor = [&] {
      const NoGrad no_grad;
      return 3 * x;
    }();
    return factor * x;
  };
  const auto function = [&](const Tensor& x) {
    const auto cell = [&](const Tensor& sum, const Tensor& row) {
      return std::pair(sum + frozen_factor(row), sum);
    };
    return frozen_factor(x) + assume_pure(frozen_factor)(x) + checkpoint(frozen_factor)(x) +
           scan(cell, zeros({}), unsqueeze(x, 0)).first;
  };
  ExportedStep step = through_file(function, scalar(0.0F));
  EXPECT_EQ(
      compile([&](const Tensor& x) { return grad(step(x)[0], x); })(scalar(2.0F)).item<float>(),
      4 * 6);
}

TEST_F(TrainingIr, AGradientStopsAtAnAssignmentAndGoesToTheState) {
  static constexpr GradOptions kAll{.allow_unused = true};
  Parameter w(scalar(2.0F));
  Parameter b(scalar(1.0F));
  const auto clamped = [&](const Tensor& x) {
    {
      const NoGrad no_grad;
      w = minimum(w, 1.0);
    }
    return w * x;
  };
  const auto inner = [&](const Tensor& x) {
    b = b + x * w;
    return x * w * b;
  };
  const std::vector<std::function<Tensor(const Tensor&)>> functions = {
      [&](const Tensor& x) { return x - (b = 0.5 * b + 0.5 * x); },
      [&](const Tensor& x) { return x * (b = w * x); },
      [&](const Tensor& x) { return Tensor(b = (b = b * x) * x); },
      [&](const Tensor& x) {
        const Tensor y = checkpoint(inner)(x);
        return y * b;
      },
      clamped};
  const auto slopes = [](auto function, Parameter& first, Parameter& second) {
    return values_of(compile([&](const Tensor& x) {
      const Tensor y = function(x);
      return std::vector{y, grad(y, x, kAll), grad(y, first, kAll), grad(y, second, kAll)};
    })(scalar(3.0F)));
  };
  for (const auto& function : functions) {
    ExportedStep exported;
    exported.add_state("w", w);
    exported.add_state("b", b);
    exported.add("main", function, scalar(0.0F));
    exported.save(path);
    ExportedStep step = load(path);
    const std::vector<Parameter*> own = step.parameters();
    EXPECT_EQ(slopes([&](const Tensor& x) { return step(x)[0]; }, *own[0], *own[1]),
              slopes(function, w, b));
  }
}

TEST_F(TrainingIr, IgnoresANoGradAroundTheSave) {
  Parameter w(scalar(1.0F));
  auto train = compile([&] { w = w - 0.125 * grad(w * w, w); });
  train();
  const NoGrad no_grad;
  train.save(path);
  ExportedStep step = load(path);
  step();
  EXPECT_EQ(step.read_state("parameter").item<float>(), 0.5625);
}

TEST_F(TrainingIr, RefusesAGradientThatLeftTheStep) {
  Parameter w(scalar(2.0F));
  auto through_argument = compile([&](const Tensor& y) { return grad(y * y + w, w); });
  through_argument(w * 3);
  EXPECT_THAT([&] { through_argument.save(path); }, fails_with("computed outside the step"));

  const Tensor squared = w * w;
  ExportedStep step = through_file([&] { return squared + w; });
  EXPECT_THAT([&] { compile([&] { return grad(step()[0], *step.parameters()[0]); })(); },
              fails_with("cannot be differentiated"));
}

TEST_F(TrainingIr, InsideAnotherStepItDrawsAsTheFunctionWould) {
  const auto noisy = [](const Tensor& x) { return dropout(x, 0.5) + rand({8}); };
  ExportedStep step = through_file(noisy, ones({8}));
  const auto run = [](auto function) {
    manual_seed(1);
    const auto cell = [&](const Tensor& h, const std::tuple<>& /*none*/) {
      return std::pair(function(h), h);
    };
    return values(compile([&] {
      const Tensor last = scan(cell, function(ones({8})), {}, {.length = 3}).first;
      return last * rand({8});
    })());
  };
  EXPECT_EQ(run([&](const Tensor& x) { return step(x)[0]; }), run(noisy));
}

TEST_F(TrainingIr, AStoredGradientHasAGradient) {
  const auto slope = [](const Tensor& x) {
    const auto cell = [&](const Tensor& power, const Tensor& /*unused*/) {
      return std::pair(power * x, power);
    };
    return grad(scan(cell, ones({}), zeros({3})).first, x);
  };
  ExportedStep step = through_file(slope, scalar(0.0F));
  EXPECT_EQ(step(scalar(2.0F))[0].item<float>(), 12);
  EXPECT_EQ(
      compile([&](const Tensor& x) { return grad(step(x)[0], x); })(scalar(5.0F)).item<float>(),
      30);
}

TEST_F(TrainingIr, NeverGivesAWrongGradientInSilence) {
  const TensorFunction straight_through =
      custom_vjp([](const auto& x) { return std::vector{round(x[0])}; },
                 [](const auto&, const auto&, const auto& cotangents) { return cotangents; });
  const Tensor x = scalar(1.2F);
  ExportedStep rounded = through_file([&](const Tensor& y) { return straight_through({y})[0]; }, x);
  EXPECT_EQ(compile([&] { return rounded(x)[0]; })().item<float>(), 1);
  EXPECT_THAT([&] { compile([&] { return grad(rounded(x)[0], x); })(); }, fails_with("custom_vjp"));
  // What the rule has already recorded is ordinary ops.
  EXPECT_EQ(
      through_file([&](const Tensor& y) { return grad(straight_through({y})[0], y); }, x)(x)[0]
          .item<float>(),
      1);

  Parameter w(scalar(2.0F));
  ExportedStep scaled = through_file([&](const Tensor& y) { return y * w; }, x);
  EXPECT_THAT([&] { grad(scaled(x)[0], x); }, fails_with("call grad inside the step"));
  EXPECT_THAT([&] { grad(scaled(x)[0], scaled.parameters()); },
              fails_with("call grad inside the step"));
}

TEST_F(TrainingIr, ALoadedForwardGraphGainsATrainingEntryPoint) {
  Parameter w(scalar(1.0F));
  Buffer calls(scalar(0));
  const Tensor one = scalar(1.0F);
  ExportedStep step = through_file([&] {
    calls = calls + 1;
    check(w > 0.6, "too small");
    return w * w * one;
  });
  SGD optimizer(step.parameters(), {.lr = 0.125});
  step.add("train", [&] { optimizer.update(grad(step.run("main", {})[0], step.parameters())); });
  step.save(path);

  ExportedStep again = load(path);
  EXPECT_THAT(names_of(again.state()),
              ElementsAre("parameter", "buffer", "constant", "optimizer.lr"));
  for (const float expected : {0.75F, 0.5625F}) {
    again.run("train", {});
    EXPECT_EQ(again.read_state("parameter").item<float>(), expected);
  }
  EXPECT_THAT([&] { again.run("train", {}); }, fails_with("too small"));
  EXPECT_EQ(again.read_state("buffer").item<int>(), 2);
}

TEST_F(TrainingIr, ALoadedStepTakesANewBudget) {
  std::vector<nn::Linear> layers;
  for (int i = 0; i < 8; ++i) layers.emplace_back(16, 16);
  Buffer idle(zeros({100'000}));
  const auto slope = [&](const Tensor& x) {
    Tensor y = x;
    for (nn::Linear& layer : layers) y = tanh(layer(y));
    return grad(sum(y), layers[0].weight);
  };
  const Tensor x = evaluate(randn({512, 16}));
  ExportedStep exported;
  exported.add("main", slope, x);
  exported.add_state("idle", idle);
  exported.save(path);

  const Report fastest = load(path).prepare();
  EXPECT_GT(fastest.input_bytes, 400'000);
  std::int64_t least = 0;
  try {
    load(path, {.memory_budget = 1}).prepare();
  } catch (const BudgetError& error) {
    least = error.least_budget();
  }
  ASSERT_LT(least, fastest.peak_bytes());
  ExportedStep step = load(path, {.profile = true, .memory_budget = least});
  EXPECT_EQ(step.prepare().peak_bytes(), least);
  EXPECT_THAT(values(step(x)[0]), near(values(slope(x)), 1e-5));
  EXPECT_NO_THROW(step.profile());
}

}  // namespace
}  // namespace gradatim
