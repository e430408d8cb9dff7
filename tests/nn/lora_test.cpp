#include "support/small_models.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::ElementsAre;

std::vector<std::string> trained_names(nn::ModuleBase& model) {
  std::vector<std::string> names;
  for (const auto& [path, parameter] : model.named_parameters()) {
    if (!parameter->frozen()) names.push_back(path);
  }
  return names;
}

// With B at zero, A would have no gradient.
void disturb_adapters(nn::ModuleBase& model) {
  double phase = 0;
  for (Parameter* parameter : model.parameters()) {
    if (!parameter->frozen())
      *parameter = astype(0.2 * wavy(parameter->shape(), ++phase), DType::f32);
  }
}

// Rounds the frozen weights to bf16, and keeps them as `dtype`.
void round_frozen(nn::ModuleBase& model, DType dtype) {
  for (const auto& [path, parameter] : model.named_parameters()) {
    if (!parameter->frozen()) continue;
    *parameter = Parameter(evaluate(astype(astype(*parameter, DType::bf16), dtype)));
    parameter->freeze();
  }
}

TEST(Lora, MergesIntoAWeightThatIsStoredInputByOutput) {
  nn::GPT2Linear layer(2, 2, /*init_std=*/0);
  nn::add_lora(layer, {.rank = 1, .alpha = 1});
  const std::vector<Parameter*> parameters = layer.parameters();
  *parameters.at(2) = tensor({1.F, 2.F}, {1, 2});
  *parameters.at(3) = tensor({3.F, 4.F}, {2, 1});
  const Tensor x = tensor({1.F, 0.F});
  EXPECT_THAT(values(layer(x)), ElementsAre(3, 4));

  nn::merge_lora(layer);
  EXPECT_THAT(values(layer.weight), ElementsAre(3, 4, 6, 8));
  EXPECT_THAT(values(layer(x)), ElementsAre(3, 4));
  EXPECT_FALSE(layer.adapter.has_value());
}

TEST(Lora, ChoosesLayersByTheEndsOfTheirPaths) {
  const auto model = small_model(Family::gpt2);
  nn::add_lora(*model, {.targets = {"1.mlp.c_proj"}});
  EXPECT_THAT(trained_names(*model), ElementsAre("transformer.h.1.mlp.c_proj.lora_A.weight",
                                                 "transformer.h.1.mlp.c_proj.lora_B.weight"));
  EXPECT_THAT([&] { nn::add_lora(*model); }, fails_with("already has an adapter"));
  EXPECT_THAT(nn::add_lora(*small_model(Family::gpt2)).targets,
              ElementsAre("c_attn", "c_fc", "c_proj"));
}

TEST(Lora, RefusesBadOptionsAndChangesNothing) {
  const auto model = small_model(Family::gpt2);
  for (const char* target : {"q_proj", "proj", "lm_head", "wte"}) {
    const nn::LoraOptions options{.targets = {"c_fc", target}};
    EXPECT_THAT([&] { nn::add_lora(*model, options); }, fails_with("are c_attn, c_fc, c_proj"));
  }
  EXPECT_THAT([&] { nn::add_lora(*model, {.rank = 0}); }, fails_with("the rank is 0"));
  EXPECT_EQ(trained_names(*model).size(), model->named_parameters().size());
}

TEST(Lora, DropsInputsOfTheTermAloneAndOnlyInTraining) {
  nn::Linear layer(4, 3);
  const Tensor x = astype(wavy({2, 4}), DType::f32);
  const Values plain = values(layer(x));
  nn::add_lora(layer, {.dropout = 1});
  disturb_adapters(layer);
  EXPECT_THAT(values(layer(x)), near(plain));
  layer.eval();
  EXPECT_THAT(values(layer(x)), testing::Not(near(plain, 1e-2)));
}

class LoraModel : public testing::TestWithParam<Family> {
 protected:
  static std::unique_ptr<nn::CausalLM> adapted_model(DType dtype, bool scan_layers = false) {
    auto model = small_model(GetParam(), scan_layers);
    nn::add_lora(*model, {.rank = 3});
    disturb_adapters(*model);
    round_frozen(*model, dtype);
    return model;
  }

  Values gradients_of(nn::CausalLM& model) const {
    return loss_and_gradients(model, [&] { return model.loss(tokens, tokens); });
  }

  const Tensor tokens = row({3, 1, 4, 1, 5, 9, 2});
};
INSTANTIATE_TEST_SUITE_P(, LoraModel, testing::Values(Family::llama, Family::gpt2));

TEST_P(LoraModel, StartsAsItsBaseAndTrainsOnlyItsAdapters) {
  const auto model = small_model(GetParam());
  const auto before = model->loss(tokens, tokens).item<double>();
  const std::vector<Parameter*> base = model->parameters();
  const auto base_values = [&] {
    std::vector<Values> all;
    for (const Parameter* parameter : base) all.push_back(values(*parameter));
    return all;
  };
  const std::vector<Values> weights = base_values();

  nn::add_lora(*model, {.rank = 2});
  AdamW optimizer(*model, {.lr = 1e-2});
  auto step = compile([&] {
    Tensor loss = model->loss(tokens, tokens);
    optimizer.update(grad(loss, *model));
    return loss;
  });
  EXPECT_NEAR(step().item<double>(), before, 1e-5);
  for (int i = 0; i < 10; ++i) step();
  EXPECT_LT(step().item<double>(), before - 0.5);
  EXPECT_EQ(base_values(), weights);
}

TEST_P(LoraModel, ComputesInF32WhateverItsWeightsAreStoredIn) {
  const Values wide = gradients_of(*adapted_model(DType::f32));
  const auto narrow = adapted_model(DType::bf16);
  EXPECT_THAT(gradients_of(*narrow), near(wide, 2e-5));
  nn::mark_pure_modules(*narrow, {layer_class(GetParam())});
  nn::mark_checkpointed_modules(*narrow, {layer_class(GetParam())});
  EXPECT_THAT(gradients_of(*narrow), near(wide, 2e-5));
  EXPECT_THAT(gradients_of(*adapted_model(DType::bf16, /*scan_layers=*/true)), near(wide, 2e-5));
}

TEST_P(LoraModel, GivesTheSameLogitsOnceMerged) {
  const auto model = adapted_model(DType::bf16);
  const Values apart = values(model->forward(tokens));
  nn::merge_lora(*model);
  EXPECT_THAT(values(model->forward(tokens)), near(apart, 1e-4));
  EXPECT_THAT(trained_names(*model), testing::IsEmpty());
}

}  // namespace
}  // namespace gradatim
