#include <gradatim/gradatim.h>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

int block_runs = 0;

struct Block : nn::Module<Block> {
  nn::RMSNorm norm{8};
  nn::Linear linear{8, 8};
  nn::Dropout dropout{0.5};
  void fields(auto& visit) {
    visit("norm", norm);
    visit("linear", linear);
    visit("dropout", dropout);
  }
  Tensor forward(const Tensor& x) {
    ++block_runs;
    return x + dropout(linear(norm(x)));
  }
};

struct Stack : nn::Module<Stack> {
  std::vector<nn::PureModule<Block>> blocks;
  explicit Stack(int depth) : blocks(depth) {}
  void fields(auto& visit) { visit("blocks", blocks); }
  Tensor forward(Tensor x) {
    for (Block& block : blocks) x = block(x);
    return x;
  }
};

Report train_twice(int depth) {
  Stack model(depth);
  SGD optimizer(model);
  auto step = compile([&](const Tensor& x) { optimizer.update(grad(mean(model(x)), model)); });
  step(ones({3, 8}));
  step(ones({3, 8}));
  return step.report();
}

TEST(PureModule, AHundredLayersShareOneRecordingAndTheKernelsOfTen) {
  block_runs = 0;
  const Report deep = train_twice(100);
  EXPECT_EQ(block_runs, 1 + 100) << "one recording, and one check of each instance";
  EXPECT_LE(deep.kernels, train_twice(10).kernels);
  EXPECT_EQ(block_runs, 1 + 100 + 10);
}

TEST(PureModule, DrawsThePlainModulesMasksAfreshForEachCallAndInstance) {
  const auto masks = [](bool pure) {
    manual_seed(9);
    std::array<nn::Dropout, 2> layers;
    for (nn::Dropout& layer : layers) layer.mark_pure(pure);
    auto step = compile([&](int which) { return layers.at(which)(ones({64})); });
    return std::vector{values(step(0)), values(step(0)), values(step(1))};
  };
  const std::vector<Values> drawn = masks(true);
  EXPECT_EQ(drawn, masks(false));
  EXPECT_NE(drawn[0], drawn[1]);
  EXPECT_NE(drawn[1], drawn[2]);
}

TEST(PureModule, SettingsModesAndTiesAreNeverShared) {
  nn::PureModule<nn::RMSNorm> small(1, 0.0);
  nn::PureModule<nn::RMSNorm> large(1, 3.0);
  EXPECT_EQ(values(stack({small(ones({1})), large(ones({1}))}, 0)), (Values{1, 0.5}));
  small.eps = 15;
  EXPECT_EQ(values(small(ones({1}))), Values{0.25});

  nn::PureModule dropout(nn::Dropout(1));
  EXPECT_EQ(values(dropout(ones({}))), Values{0});
  dropout.eval();
  EXPECT_EQ(values(dropout(ones({}))), Values{1});

  nn::PureModule<nn::LayerNorm> tied(1);
  nn::PureModule<nn::LayerNorm> apart(1);
  tied.bias.tie(tied.weight);
  EXPECT_EQ(values(stack({tied(ones({1})), apart(ones({1}))}, 0)), (Values{1, 0}));
}

struct Mapped : nn::Module<Mapped> {
  std::array<nn::RMSNorm, 2> norms = {nn::RMSNorm(2), nn::RMSNorm(2)};
  void fields(auto& visit) { visit("norms", norms); }
  Tensor forward(Tensor x) {
    const auto apply =
        assume_pure([](const nn::RMSNorm& norm, const Tensor& y) { return norm(y); });
    for (nn::RMSNorm& norm : norms) x = apply(norm, x);
    return x;
  }
};

TEST(PureModule, AFunctionOfAModuleHasThatModulesScope) {
  Mapped model;
  auto step = compile([&] { return model(arange(2, DType::f32)); });
  step();
  EXPECT_THAT(step.ir("optimized"), AllOf(HasSubstr("\"norms.0\""), HasSubstr("\"norms.1\"")));
}

struct Careless : nn::Module<Careless> {
  double gain = 1;
  Parameter unlisted{ones({})};
  bool uses_unlisted = false;
  void fields(auto& visit) { visit("uses_unlisted", uses_unlisted); }
  Tensor forward(const Tensor& x) const { return uses_unlisted ? x * unlisted : x * gain; }
};
const std::string kCarelessLine = line_here(-2);

TEST(PureModule, AFieldThatIsNotListedIsCaught) {
  nn::PureModule<Careless> first;
  nn::PureModule<Careless> second;
  second.gain = 2;
  EXPECT_EQ(values(first(ones({}))), Values{1});
  const auto names_it = AllOf(fails_with("the pure module Careless"), fails_with(kCarelessLine));
  EXPECT_THAT([&] { second(ones({})); }, AllOf(names_it, fails_with("listed in fields()")));
  first.uses_unlisted = true;
  EXPECT_THAT([&] { first(ones({})); }, AllOf(names_it, fails_with("neither an argument")));
}

struct Normed : nn::Module<Normed> {
  nn::BatchNorm norm{1};
  void fields(auto& visit) { visit("norm", norm); }
  Tensor forward(const Tensor& x) { return norm(x); }
};

TEST(PureModule, WritingABufferNamesTheModuleAndTheBuffer) {
  nn::PureModule<Normed> module;
  EXPECT_THAT([&] { module(ones({2, 1})); },
              AllOf(fails_with("pure module Normed writes the state 'norm.running_mean'"),
                    fails_with(__FILE__)));
  EXPECT_THAT([] { nn::PureModule<nn::BatchNorm>(1)(ones({2, 1})); }, fails_with("'running_mean'"));
  module.eval();
  EXPECT_THAT(values(module(ones({2, 1}))), near({1, 1}, 1e-4));
}

// ---- The language models

std::unique_ptr<nn::CausalLM> small_model(bool is_llama) {
  manual_seed(2);
  if (!is_llama) {
    return std::make_unique<nn::GPT2LMHeadModel>(
        nn::GPT2Config{.vocab_size = 11, .n_positions = 6, .n_embd = 8, .n_layer = 2, .n_head = 2});
  }
  return std::make_unique<nn::LlamaForCausalLM>(nn::LlamaConfig{.vocab_size = 11,
                                                                .hidden_size = 8,
                                                                .intermediate_size = 12,
                                                                .num_hidden_layers = 2,
                                                                .num_attention_heads = 2,
                                                                .tie_word_embeddings = true,
                                                                .attention_dropout = 0.3});
}

struct Training {
  Values losses_and_weights;
  std::vector<std::string> names;
  Report report;
  std::string plan;
};

Training train(bool is_llama, const std::vector<std::string>& pure) {
  const std::unique_ptr<nn::CausalLM> model = small_model(is_llama);
  nn::mark_pure_modules(*model, pure);
  SGD optimizer(*model, {.lr = 0.1});
  auto step = compile(
      [&](const Tensor& tokens) {
        Tensor loss = model->loss(tokens, tokens);
        optimizer.update(grad(loss, *model));
        return reshape(loss, {1});
      },
      {.fullgraph = true});
  std::vector<Tensor> parts;
  for (int i = 0; i < 3; ++i) parts.push_back(step(tensor({1, 2, 3, 4, 5, i}, {2, 3})));
  Training run{.report = step.report(), .plan = step.ir("plan")};
  for (const auto& [path, parameter] : model->named_parameters()) {
    run.names.push_back(path);
    parts.push_back(reshape(*parameter, {-1}));
  }
  run.losses_and_weights = values(concat(parts, 0));
  return run;
}

void expect_marks_change_nothing(bool is_llama, const std::vector<std::vector<std::string>>& lists,
                                 const std::string& scope) {
  const Training plain = train(is_llama, {});
  EXPECT_THAT(plain.report.breaks, IsEmpty());
  for (const std::vector<std::string>& list : lists) {
    const Training pure = train(is_llama, list);
    EXPECT_THAT(pure.losses_and_weights, near(plain.losses_and_weights, 1e-5));
    EXPECT_EQ(pure.names, plain.names);
    EXPECT_EQ(pure.report.matmul_calls, plain.report.matmul_calls);
    EXPECT_LT(pure.report.recorded_ops, plain.report.recorded_ops);
    EXPECT_THAT(pure.plan, HasSubstr("in " + scope + " (backward)"));
  }
}

TEST(MarkPure, ChangesNothingInLlama) {
  expect_marks_change_nothing(true,
                              {{"LlamaMLP", "EinsumLinear"},
                               {"LlamaDecoderLayer"},
                               {"LlamaModel", "LlamaDecoderLayer", "RotaryEmbedding", "Linear"}},
                              "model.layers.1.mlp.up_proj");
}

TEST(MarkPure, ChangesNothingInGPT2) {
  expect_marks_change_nothing(false, {{"GPT2Block", "Dropout"}}, "transformer.h.1.mlp.c_fc");
}

TEST(MarkPure, AnUnknownNameListsTheValidOnesAndMarksNothing) {
  Block block;
  EXPECT_THAT([&] { nn::mark_pure_modules(block, {"Linear", "Mlp"}); },
              fails_with("'Mlp' to mark as pure; its classes are Block, Dropout, Linear, RMSNorm"));
  EXPECT_FALSE(block.linear.is_pure());
}

}  // namespace
}  // namespace gradatim
