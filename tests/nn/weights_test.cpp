// tests/python/test_parts.py exchanges files with PyTorch.
#include <gradatim/gradatim.h>

#include "base/files.h"
#include "support/scratch.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::ElementsAre;

struct Featured : nn::Module<Featured> {
  explicit Featured(std::int64_t width = 3) : norm(width), first(3, width), second(3, width) {
    second.weight.tie(first.weight);
  }
  Tensor forward(const Tensor& x) { return norm(first(x * features) + second(x)); }

  Tensor features = randn({3});
  nn::BatchNorm norm;
  nn::Linear first, second;
  void fields(auto& visit) {
    visit("features", features);
    visit("norm", norm);
    visit("first", first);
    visit("second", second);
  }
};

std::map<std::string, Values> contents(nn::ModuleBase& module) {
  std::map<std::string, Values> all;
  for (const auto& [name, x] : module.state_dict()) all[name] = values(x);
  return all;
}

class SavedWeights : public ScratchTest {
 protected:
  const std::filesystem::path file = folder / "weights.safetensors";
  const Tensor x = astype(wavy({4, 3}), DType::f32);
  Featured model, other;
};

TEST_F(SavedWeights, HoldBuffersTensorFieldsAndTiedStateOnce) {
  model(x);
  save_weights(model, file);
  EXPECT_FALSE(read_safetensors(file).contains("second.weight"));
  load_weights(other, file);
  EXPECT_EQ(contents(other), contents(model));
  EXPECT_EQ(other.first.weight.id(), other.second.weight.id());
}

TEST_F(SavedWeights, ReachAStepThatWasRecordedOnce) {
  auto step = compile([&](const Tensor& input) { return other(input); }, {.record_once = true});
  step(x);
  save_weights(model, file);
  load_weights(other, file);
  EXPECT_THAT(values(step(x)), near(values(model(x)), 1e-5));
}

TEST_F(SavedWeights, KeepEveryDtypeAndTheMetadata) {
  const StateDict tensors = {{"", scalar(true)},
                             {"é\"", full({2, 0}, 1, DType::u8)},
                             {"half", full({2}, 1.5, DType::bf16)},
                             {"long", scalar(INT64_MAX)}};
  write_safetensors(file, tensors, {{"epoch", "3"}});
  const StateDict read = read_safetensors(file);
  ASSERT_EQ(read.size(), tensors.size());
  for (const auto& [name, tensor] : tensors)
    EXPECT_EQ(testing::PrintToString(Input(read.at(name))), testing::PrintToString(Input(tensor)));
  EXPECT_EQ(read_safetensors_metadata(file).at("epoch"), "3");
}

TEST_F(SavedWeights, AWriteThatFailsLeavesTheOldFileAlone) {
  save_weights(model, file);
  const std::string before = read_file(file);
  const StateDict bad = {{"a", ones({2})}, {"b", take(ones({2}), tensor({7}))}};
  EXPECT_THAT([&] { write_safetensors(file, bad); }, fails_with("index 7"));
  EXPECT_EQ(read_file(file), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

TEST_F(SavedWeights, APrivateFileStaysPrivate) {
  using std::filesystem::perms;
  save_weights(model, file);
  permissions(file, perms::owner_read);
  save_weights(other, file);
  EXPECT_EQ(status(file).permissions(), perms::owner_read);
}

TEST_F(SavedWeights, ALoadThatFailsSaysWhyAndChangesNothing) {
  const auto before = contents(other);
  const auto refuses = [&](const std::function<void(StateDict&)>& spoil, const std::string& text) {
    StateDict tensors = model.state_dict();
    spoil(tensors);
    write_safetensors(file, tensors);
    EXPECT_THAT([&] { load_weights(other, file); }, AllOf(fails_with(text), fails_with(file)));
    EXPECT_EQ(contents(other), before);
  };
  refuses([](StateDict& t) { t.erase("second.bias"); }, "Missing: 'second.bias'");
  refuses([](StateDict& t) { t["extra"] = ones({}); }, "Unexpected: 'extra'");
  refuses([](StateDict& t) { t["second.bias"] = ones({4}); },
          "it is f32[4], and the module's is f32[3]");
  refuses([](StateDict& t) { t["second.bias"] = arange(3); }, "it is i64[3]");
  refuses([](StateDict& t) { t["second.weight"] += 1; }, "ties 'second.weight'");
  EXPECT_THAT([&] { load_weights(other, put("text", "no weights here")); },
              fails_with("cannot read"));
  EXPECT_THAT([&] { load_weights(other, folder); }, fails_with("no checkpoint.json"));
}

TEST_F(SavedWeights, APartLoadsByPrefixOrLeniently) {
  save_weights(model, file);
  nn::Linear alone(3, 3);
  load_weights(alone, file, {.prefix = "first."});
  EXPECT_EQ(contents(alone), contents(model.first));

  const auto [missing, unexpected] =
      load_weights(alone, file, {.strict = false, .prefix = "second."});
  EXPECT_THAT(missing, ElementsAre("second.weight"));
  EXPECT_THAT(unexpected, ElementsAre());
  EXPECT_EQ(values(alone.bias), values(model.second.bias));
  // Loading nothing at all is surely a mistake.
  EXPECT_THAT([&] { load_weights(alone, file, {.strict = false}); },
              fails_with("Missing: 'weight'"));
}

TEST_F(SavedWeights, LoadFromATrainingCheckpoint) {
  model.second.bias.freeze();
  AdamW optimizer(model, {.lr = 0.1});
  ExportedStep step;
  step.add_state("model", model);
  step.add("train", [&] { return optimizer.update(grad(sum(sin(model(x))), model)); });
  step();
  step.save_checkpoint(folder / "whole");
  step.save_checkpoint(folder / "trained", {.keep_frozen = false});

  load_weights(other, folder / "whole", {.prefix = "model."});
  EXPECT_EQ(contents(other), contents(model));
  Featured third;
  const auto load = [&] { load_weights(third, folder / "trained", {.prefix = "model."}); };
  EXPECT_THAT(load, fails_with("Missing: 'model.second.bias'"));
  third.second.bias = model.second.bias.value();
  third.second.bias.freeze();
  load();
  EXPECT_EQ(contents(third), contents(model));
}

TEST_F(SavedWeights, ACheckpointOfAdaptersDoesNotLoadIntoAModuleWithNone) {
  nn::Sequential adapted{nn::Linear(3, 3)};
  nn::add_lora(adapted);
  ExportedStep step;
  step.add_state("", adapted);
  step.save_checkpoint(folder / "adapters", {.keep_frozen = false});
  nn::Sequential plain{nn::Linear(3, 3)};
  for (Parameter* parameter : plain.parameters()) parameter->freeze();
  EXPECT_THAT([&] { load_weights(plain, folder / "adapters", {.strict = false}); },
              fails_with("Unexpected: '0.lora_A.weight'"));
}

TEST_F(SavedWeights, ACopyStaysAsItWasWhileTheOriginalTrains) {
  EXPECT_THAT([&] { compile([&] { other.copy_from(model); })(); }, fails_with("make it a Buffer"));
  model.features = other.features = Tensor();
  SGD optimizer(model, {.lr = 0.1});
  auto train = compile([&] { optimizer.update(grad(sum(sin(model.first(x))), model)); });
  auto copy = compile([&] { other.copy_from(model); }, {.fullgraph = true});
  for (int i = 0; i < 4; ++i) {
    i % 2 == 0 ? other.copy_from(model) : copy();
    const auto copied = contents(model);
    train();
    EXPECT_EQ(contents(other), copied);
    EXPECT_NE(contents(model), copied);
  }
}

TEST_F(SavedWeights, CastingKeepsTiesIntegersAndWhatIsFrozen) {
  model.first.bias.freeze();
  const Values rounded = values(astype(model.first.weight, DType::bf16));
  model.to(DType::bf16);
  EXPECT_EQ(model.second.weight.dtype(), DType::bf16);
  EXPECT_EQ(values(model.second.weight), rounded);
  EXPECT_EQ(model.first.weight.id(), model.second.weight.id());
  EXPECT_TRUE(model.first.bias.frozen());
  EXPECT_EQ(model.norm.running_var.dtype(), DType::bf16);
  EXPECT_EQ(model.norm.num_batches_tracked.dtype(), DType::i64);
  EXPECT_THAT([&] { model.to(DType::i32); }, fails_with("floating-point"));
}

TEST_F(SavedWeights, WhatWasMadeBeforeACastRefusesToGoOn) {
  SGD optimizer(model);
  EMA average(model);
  auto averaging = compile([&] { average.update(); }, {.record_once = true});
  averaging();
  model.to(DType::f64);
  EXPECT_THAT([&] { optimizer.update(grad(sum(model(x)), model)); }, fails_with("not made with"));
  EXPECT_THAT([&] { averaging(); }, fails_with("changed dtype"));
}

}  // namespace
}  // namespace gradatim
