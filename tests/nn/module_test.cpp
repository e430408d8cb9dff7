#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include <cmath>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AnyOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;
using testing::ThrowsMessage;

template <class T>
std::vector<std::string> paths(const std::vector<nn::Named<T>>& named) {
  std::vector<std::string> result;
  for (const auto& entry : named) result.push_back(entry.path);
  return result;
}

struct Counter : nn::Module<Counter> {
  Buffer count{ones({})};
  void fields(auto& visit) { visit("count", count); }
  Tensor forward() {
    count = count + 1;
    return count;
  }
};

struct Tree : nn::Module<Tree> {
  std::vector<nn::Linear> layers;
  std::optional<nn::RMSNorm> absent;
  std::unique_ptr<nn::Dropout> dropout = std::make_unique<nn::Dropout>(0.5);
  Counter counter;
  const double gain = 2;

  Tree() {
    layers.emplace_back(2, 3);
    layers.emplace_back(3, 2, nn::LinearOptions{.bias = false});
  }
  void fields(auto& visit) {
    visit("layers", layers);
    visit("absent", absent);
    visit("dropout", dropout);
    visit("counter", counter);
    visit("gain", gain);
  }
};

nn::LlamaConfig small_llama() {
  return {.vocab_size = 11,
          .hidden_size = 8,
          .intermediate_size = 12,
          .num_hidden_layers = 2,
          .num_attention_heads = 2,
          .num_key_value_heads = 1,
          .tie_word_embeddings = true,
          .initializer_range = 0.5};
}

nn::GPT2Config small_gpt2() {
  return {.vocab_size = 11,
          .n_positions = 5,
          .n_embd = 8,
          .n_layer = 1,
          .n_head = 2,
          .initializer_range = 0.5};
}

TEST(Module, NamesWhatItHoldsAtEveryDepth) {
  Tree tree;
  EXPECT_THAT(paths(tree.named_modules()),
              ElementsAre("", "layers.0", "layers.1", "dropout", "counter"));
  EXPECT_THAT(paths(tree.named_parameters()),
              ElementsAre("layers.0.weight", "layers.0.bias", "layers.1.weight"));
  EXPECT_THAT(paths(tree.named_buffers()), ElementsAre("counter.count"));
}

TEST(Module, ModeReachesSubmodules) {
  Tree tree;
  EXPECT_TRUE(tree.dropout->training());
  tree.eval();
  EXPECT_FALSE(tree.dropout->training());
  tree.train();
  EXPECT_TRUE(tree.layers[1].training());
}

TEST(Module, ASubmodulesBufferAdvances) {
  Tree tree;
  auto step = compile([&] { return tree.counter(); });
  for (const float expected : {2.0F, 3.0F, 4.0F}) EXPECT_EQ(step().item<float>(), expected);
}

struct Flagged : nn::Module<Flagged> {
  bool flag = true;
  void fields(auto& /*visit*/) {}
  Tensor forward(const Tensor& x) const { return flag ? 2 * x + 5 : 2 * x; }
};

TEST(Module, AnAttributeNeverGoesStale) {
  Flagged module;
  auto step = compile([&](const Tensor& x) { return module(x); });
  for (const auto& [flag, expected] : {std::pair{true, 11}, {false, 6}, {true, 11}}) {
    module.flag = flag;
    EXPECT_EQ(step(scalar(3.0F)).item<int>(), expected);
  }
}

TEST(Module, SwitchingModesCompilesTwice) {
  nn::Dropout dropout(0.5);
  auto step = compile([&](const Tensor& x) { return dropout(x); });
  const Tensor x = tensor(std::vector<float>(64, 1), {64});
  for (int round = 0; round < 10; ++round) {
    dropout.train();
    const std::vector<float> dropped = floats(step(x));
    EXPECT_THAT(dropped, Each(AnyOf(0, 2)));
    EXPECT_THAT(dropped, testing::AllOf(Contains(0), Contains(2)));
    dropout.eval();
    EXPECT_THAT(floats(step(x)), Each(1));
  }
  EXPECT_LE(step.report().compilations, 2);
}

TEST(Module, OpsCarryTheModulesPath) {
  nn::LlamaForCausalLM model(small_llama());
  auto step = compile([&](const Tensor& tokens) { return model.loss(tokens, tokens); });
  step.prepare(tensor({1, 2, 3}, {1, 3}));
  EXPECT_THAT(step.ir("recorded"), HasSubstr("model.layers.1.mlp.down_proj"));
  EXPECT_THAT(step.ir("recorded"), Not(HasSubstr("model.model")));
}

struct Outer : nn::Module<Outer> {
  Tree tree;
  void fields(auto& visit) { visit("tree", tree); }
  Tensor forward(const Tensor& x) { return tree.layers[0](x); }
};

TEST(Module, AShapeErrorNamesThePathAndTheCallersLine) {
  Outer outer;
  EXPECT_THAT([&] { outer(ones({5})); },
              ThrowsMessage<Error>(
                  testing::AllOf(HasSubstr("tree.layers.0"), HasSubstr("module_test.cpp"))));
  // The failed call leaves no scope open.
  EXPECT_THAT([&] { outer.tree.layers[0](ones({5})); },
              ThrowsMessage<Error>(Not(HasSubstr("tree"))));
}

struct Pair : nn::Module<Pair> {
  nn::Linear first{1, 1, {.bias = false}}, second{1, 1, {.bias = false}};
  void fields(auto& visit) {
    visit("first", first);
    visit("second", second);
  }
};

TEST(Layers, TiedWeightsGetOneSummedGradient) {
  Pair pair;
  pair.second.weight.tie(pair.first.weight);
  pair.first.weight = full({1, 1}, 3);
  EXPECT_EQ(pair.named_parameters().size(), 2);
  // The loss is 2 w^2.
  const Gradients gradients = grad(sum(pair.second(pair.first(full({1}, 2)))), pair);
  ASSERT_EQ(gradients.size(), 1);
  EXPECT_EQ(gradients[0].value.item<float>(), 12);
}

TEST(Layers, LinearStartsAsInPyTorch) {
  manual_seed(0);
  const nn::Linear uniform(100, 200);
  EXPECT_NEAR(amax(abs(uniform.weight)).item<float>(), 0.0999, 1e-4);
  EXPECT_NEAR(mean(uniform.weight).item<float>(), 0, 2e-3);
  const nn::Linear normal(100, 200, {.init_std = 0.02});
  EXPECT_NEAR(sqrt(var(normal.weight)).item<float>(), 0.02, 1e-3);
  EXPECT_THAT(floats(normal.bias), Each(0));
}

TEST(Layers, ThePaddingRowStartsAtZeroAndGetsNoGradient) {
  nn::Embedding embedding(3, 1, {.padding_index = 1});
  EXPECT_THAT(floats(embedding.weight), ElementsAre(Not(0), 0, Not(0)));
  const Gradients gradients = grad(sum(embedding(tensor({1, 2, 2, 0}))), embedding);
  EXPECT_THAT(floats(gradients.at(0).value), ElementsAre(1, 0, 2));
}

void expect_a_causal_model(nn::CausalLM& model) {
  model.eval();
  const Tensor tokens = tensor({1, 5, 2, 7, 1, 5, 2, 9}, {2, 4});
  const Tensor logits = evaluate(slice(model.forward(tokens), 1, 0, 3));
  EXPECT_THAT(floats(select(logits, 0, 0)),
              Pointwise(FloatNear(1e-5), floats(select(logits, 0, 1))));
  EXPECT_NEAR(model.loss(tokens, tokens).item<float>(),
              cross_entropy(logits, slice(tokens, 1, 1, 4)).item<float>(), 1e-5);
}

TEST(Models, LlamaPredictsEachTokenFromThoseBefore) {
  nn::LlamaForCausalLM model(small_llama());
  expect_a_causal_model(model);
}

TEST(Models, GPT2PredictsEachTokenFromThoseBefore) {
  nn::GPT2LMHeadModel model(small_gpt2());
  expect_a_causal_model(model);
}

TEST(Models, RefuseWhatCannotWork) {
  nn::LlamaConfig config = small_llama();
  config.num_key_value_heads = 3;
  EXPECT_THAT([&] { nn::LlamaModel{config}; }, ThrowsMessage<Error>(HasSubstr("must divide")));

  nn::GPT2LMHeadModel model(small_gpt2());
  EXPECT_THAT([&] { model(zeros({1, 6}, DType::i64)); },
              ThrowsMessage<Error>(HasSubstr("n_positions")));
  EXPECT_THAT([&] { model(tensor({1, 2})); }, ThrowsMessage<Error>(HasSubstr("[batch,length]")));
  EXPECT_THAT([&] { floats(model(tensor({1, 11}, {1, 2}))); },
              ThrowsMessage<Error>(HasSubstr("11")));
}

}  // namespace
}  // namespace gradatim
