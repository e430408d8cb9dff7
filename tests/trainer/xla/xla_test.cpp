#include <limits>
#include <regex>

#include "support/errors.h"
#include "support/scratch.h"
#include "support/small_models.h"
#include "trainer/xla/mesh_layout.h"
#include "trainer/xla/xla_runner.h"

namespace gradatim::trainer {
namespace {

std::unique_ptr<nn::CausalLM> tiny_llama(bool scan_layers) {
  manual_seed(1);
  auto model = std::make_unique<nn::LlamaForCausalLM>(nn::LlamaConfig{.vocab_size = 20,
                                                                      .hidden_size = 16,
                                                                      .intermediate_size = 24,
                                                                      .num_hidden_layers = 2,
                                                                      .num_attention_heads = 4,
                                                                      .num_key_value_heads = 2,
                                                                      .tie_word_embeddings = true,
                                                                      .attention_dropout = 0.2,
                                                                      .initializer_range = 0.3,
                                                                      .scan_layers = scan_layers});
  nn::mark_pure_modules(*model, {"LlamaDecoderLayer"});
  return model;
}

Tensor batch(std::int64_t seed) {
  std::vector<std::int64_t> ids;
  for (std::int64_t i = 0; i < 32; ++i) ids.push_back((i * i + 7 * seed * (i + 1)) % 20);
  return tensor(ids, {4, 8});
}

// Entry points like the trainer's.
struct Training {
  Training(std::unique_ptr<nn::CausalLM> given, Mesh devices, const CompileOptions& options = {})
      : model(std::move(given)), mesh(std::move(devices)), step(options) {
    step.add_state("", *model);
  }

  Tensor loss(const Tensor& tokens) {
    mark_parameters(*model, mesh);
    return model->loss(mark_batch(tokens, mesh), mark_batch(tokens, mesh));
  }

  void add_train() {
    const auto train = [&](const Tensor& tokens) {
      const Tensor value = loss(tokens);
      const Tensor norm = optimizer.update(grad(value, *model));
      check(isfinite(norm), "the gradient is not finite");
      return std::pair(value, norm);
    };
    step.add("train", train, batch(0));
  }

  void add_eval() {
    model->eval();
    step.add("eval", [&](const Tensor& tokens) { return loss(tokens); }, batch(0));
    model->train();
  }

  void add_accumulation() {
    const std::vector<Parameter*> parameters = model->parameters();
    for (const Parameter* parameter : parameters) sums.emplace_back(zeros(parameter->shape()));
    step.add_state("sums", sums);
    const auto accumulate = [&](const Tensor& tokens) {
      const Tensor value = loss(tokens);
      const Gradients gradients = grad(value, *model);
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] + gradients[i].value;
      return Tensor(value);
    };
    const auto update = [&] {
      mark_parameters(*model, mesh);
      Gradients gradients;
      for (std::size_t i = 0; i < sums.size(); ++i) {
        gradients.push_back({parameters[i], sums[i] / 2});
        sums[i] = zeros(sums[i].shape());
      }
      return optimizer.update(gradients);
    };
    step.add("accumulate", accumulate, batch(0));
    step.add("update", update);
  }

  // The axes in the module's annotation of an input, such as "tensor,fsdp" or "_,data+fsdp".
  std::string spec(std::size_t graph, const std::string& name) {
    const std::string text = step.ir("stablehlo", graph);
    const std::size_t end = text.find("]>", text.rfind('\n', text.find("loc(\"" + name + "\")")));
    const std::size_t begin = text.rfind('[', end) + 1;
    std::string axes = text.substr(begin, end - begin);
    axes = std::regex_replace(axes, std::regex("\", \""), "+");
    axes = std::regex_replace(axes, std::regex(R"(\{\})"), "_");
    return std::regex_replace(axes, std::regex(R"([{}" ]|p1)"), "");
  }

  std::unique_ptr<nn::CausalLM> model;
  Mesh mesh;
  AdamW optimizer{*model, {.eps = 1e-5, .clip = 1}};
  std::vector<Buffer> sums;
  ExportedStep step;
};

TEST(MeshLayout, ReadsAxesInAnyOrder) {
  const Mesh mesh = parse_mesh("tensor:4,data:3,fsdp:2");
  ASSERT_EQ(mesh.axes.size(), 3);
  EXPECT_EQ(mesh.axes[0].name, "tensor");
  EXPECT_EQ(mesh.axes[0].size, 4);
  EXPECT_EQ(batch_ways(mesh), 6);
  EXPECT_EQ(batch_ways(parse_mesh("tensor:2")), 1);
  EXPECT_EQ(batch_ways(default_mesh(Sharding::none)), 1);
}

TEST(MeshLayout, NamesWhatIsWrongWithAMesh) {
  const std::map<std::string, std::string> faults = {
      {"", "it has no axis"},
      {"data", "the axis \"data\" has no size"},
      {"data:2,", "the axis \"\" has no size"},
      {"model:2", "\"model\" is none of data, fsdp and tensor"},
      {"data:2,data:2", "the axis data twice"},
      {"data:", "the size of data is \"\""},
      {"data:0", "the size of data is \"0\""},
      {"fsdp:-2", "the size of fsdp is \"-2\""},
      {"fsdp:2x", "the size of fsdp is \"2x\""},
      {"fsdp:99999999999999999999", "no count of devices"},
      {"data:2048,fsdp:2048", "over 1048576 devices"}};
  for (const auto& fault : faults)
    EXPECT_THAT([&] { parse_mesh(fault.first); }, fails_with(fault.second));
  EXPECT_THAT([] { mark_batch(zeros({6, 2}), parse_mesh("data:2,fsdp:2")); },
              fails_with("6 is no multiple of 4"));
}

TEST(MeshLayout, MomentsAndAccumulatorsFollowTheirParameterInEveryGraph) {
  Training training(tiny_llama(false), parse_mesh("data:2,fsdp:2,tensor:2"));
  training.add_accumulation();
  training.add_eval();
  const std::map<std::string, std::string> specs = {
      {"model.embed_tokens.weight", "tensor,fsdp"},
      {"model.layers.1.self_attn.q_proj.weight", "tensor,fsdp"},
      {"model.layers.1.self_attn.o_proj.weight", "fsdp,tensor"},
      {"model.layers.0.mlp.down_proj.weight", "fsdp,tensor"},
      {"model.norm.weight", "fsdp"}};
  const auto parameters = training.model->named_parameters();
  for (const auto& [name, spec] : specs) {
    const auto position =
        std::ranges::find(parameters, name, &nn::Named<Parameter>::path) - parameters.begin();
    for (const std::size_t graph : {0, 1, 2}) EXPECT_EQ(training.spec(graph, name), spec) << name;
    for (const std::size_t graph : {0, 1})
      EXPECT_EQ(training.spec(graph, "sums." + std::to_string(position)), spec) << name;
    EXPECT_EQ(training.spec(1, "optimizer.mean." + name), spec);
    EXPECT_EQ(training.spec(1, "optimizer.mean_square." + name), spec);
  }
  // The batch goes first. Otherwise XLA would exchange activations, and not just gather weights.
  const std::string text = training.step.ir("stablehlo", 2);
  EXPECT_THAT(text, testing::HasSubstr(R"([{"data", "fsdp"}, {}]>} loc("input"))"));
  EXPECT_THAT(text, testing::HasSubstr(R"([{"fsdp"}p1]>} loc("model.norm.weight"))"));
  EXPECT_THAT(training.step.signatures()[2].writes, testing::IsEmpty());
}

TEST(MeshLayout, SplitsOnlyWhatAnAxisDivides) {
  Training training(small_model(Family::gpt2), parse_mesh("fsdp:3,tensor:8"));
  training.step.add(
      "eval", [&](const Tensor& x) { return training.loss(x); }, zeros({3, 4}, DType::i64));
  EXPECT_EQ(training.spec(0, "transformer.wte.weight"), "_,_");
  EXPECT_EQ(training.spec(0, "transformer.h.0.attn.c_attn.weight"), "_,tensor+fsdp");
  EXPECT_EQ(training.spec(0, "transformer.h.0.mlp.c_proj.weight"), "tensor,_");
}

TEST(MeshLayout, RefusesMeshesOfTwoSizesInOneStep) {
  ExportedStep step;
  step.add("two", [](const Tensor& x) { return mark_batch(x, {{"data", 2}}); }, ones({4}));
  step.add("four", [](const Tensor& x) { return mark_batch(x, {{"data", 4}}); }, ones({4}));
  EXPECT_THAT([&] { step.ir("stablehlo"); },
              fails_with("(data:4) has 4 devices, but an earlier one has 2"));
}

// test_xla.py runs these, with four devices.
class OnXlaDevices : public ScratchTest {
 protected:
  void SetUp() override {
    if (!os::environment("GRADATIM_TEST_XLA")) GTEST_SKIP();
    ScratchTest::SetUp();
  }

  using Values = std::map<std::string, std::vector<double>>;

  static Values state_of(const ExportedStep& step) {
    Values values;
    for (const TensorSpec& spec : step.state())
      values[spec.name] = step.read_state(spec.name).to_vector<double>();
    return values;
  }

  // Runs each entry point natively too. Until the state is fetched, the two have a copy each.
  void expect_same_training(ExportedStep& step, const std::vector<std::string>& entries,
                            const std::string& devices) {
    XlaRunner runner(step, folder);
    EXPECT_EQ(runner.devices(), devices);
    EXPECT_TRUE(is_empty(folder));
    const Values start = state_of(step);
    const auto counter = [&] { return step.read_state("random_counter").item<std::int64_t>(); };
    const std::int64_t first_draw = counter();
    double worst = 0;
    for (int i = 0; i < 5; ++i) {
      step.write_state("optimizer.lr", scalar(0.002 * (i + 1)));
      runner.write_state("optimizer.lr", scalar(0.002 * (i + 1)));
      for (int j = 0; j < std::ssize(entries); ++j) {
        const auto arguments =
            entries[j] == "update" ? std::vector<Tensor>() : std::vector{batch(3 * i + j)};
        const std::vector<Tensor> ours = step.run(entries[j], arguments);
        const std::vector<Tensor> theirs = runner.run(entries[j], arguments);
        ASSERT_EQ(theirs.size(), ours.size());
        for (std::size_t k = 0; k < ours.size(); ++k) {
          const double difference = std::abs(theirs[k].item<double>() - ours[k].item<double>());
          EXPECT_LT(difference, 1e-4) << entries[j] << " " << i;
          worst = std::max(worst, difference);
        }
      }
    }
    RecordProperty("worst_difference", testing::PrintToString(worst));

    const Values native = state_of(step);
    const std::int64_t draws = counter();
    EXPECT_NE(draws, first_draw);
    // A fetch that did nothing must not pass.
    step.write_state("random_counter", scalar(first_draw));
    for (const TensorSpec& spec : step.state()) {
      if (native.at(spec.name) != start.at(spec.name))
        step.write_state(spec.name, zeros(spec.shape, spec.dtype));
    }
    runner.fetch_state();
    for (const auto& [name, values] : state_of(step))
      EXPECT_THAT(values, testing::Pointwise(testing::DoubleNear(1e-4), native.at(name))) << name;
    EXPECT_EQ(counter(), draws);
  }
};

TEST_F(OnXlaDevices, DataAndFsdpWithAccumulation) {
  Training training(tiny_llama(false), parse_mesh("data:2,fsdp:2"));
  training.add_accumulation();
  training.add_eval();
  expect_same_training(training.step, {"accumulate", "accumulate", "update", "eval"},
                       "4 cpu devices");
}

TEST_F(OnXlaDevices, FsdpAndTensorWithScannedAndCheckpointedLayers) {
  Training training(tiny_llama(true), parse_mesh("fsdp:2,tensor:2"));
  nn::mark_checkpointed_modules(*training.model, {"LlamaMLP"});
  training.add_train();
  expect_same_training(training.step, {"train"}, "4 cpu devices");
}

TEST_F(OnXlaDevices, LoraOverBf16WeightsOnAllDevices) {
  auto model = tiny_llama(false);
  for (const auto& [path, weight] : model->named_parameters())
    *weight = Parameter(astype(*weight, DType::bf16));
  nn::add_lora(*model, {.rank = 2, .targets = {"q_proj", "down_proj"}});
  Training training(std::move(model), default_mesh(Sharding::zero3));
  training.add_train();
  EXPECT_EQ(training.spec(0, "model.norm.weight"), "fsdp");
  EXPECT_THAT(training.step.signatures()[0].writes,
              testing::Not(testing::Contains("model.norm.weight")));
  expect_same_training(training.step, {"train"}, "4 cpu devices");
}

TEST_F(OnXlaDevices, Gpt2OnSomeOfTheDevicesWithABudget) {
  manual_seed(1);
  const nn::GPT2Config config{.vocab_size = 21,
                              .n_positions = 8,
                              .n_embd = 16,
                              .n_layer = 1,
                              .n_head = 2,
                              .initializer_range = 0.3};
  Training training(std::make_unique<nn::GPT2LMHeadModel>(config), parse_mesh("data:1,tensor:2"),
                    {.memory_budget = 64_MiB});
  training.add_train();
  expect_same_training(training.step, {"train"}, "2 cpu devices");
}

TEST_F(OnXlaDevices, GraphsWithNoInputsNoElementsOrAnotherMesh) {
  Buffer none_at_all(zeros({0, 4}));
  Buffer flags(arange(4) < 2);
  ExportedStep step;
  step.add_state("empty", none_at_all);
  step.add_state("flags", flags);
  step.add("constant", [](const Tensor& /*unused*/) { return ones({2}); }, ones({}));
  step.add("empty", [&] { none_at_all = mark_batch(none_at_all, {{"data", 4}}) + 1; });
  step.add("flip", [&] { flags = mark_batch(flags, {{"tensor", 2}, {"fsdp", 2}}) == false; });
  XlaRunner runner(step, folder);
  EXPECT_THAT(runner.run("constant", {ones({})})[0].to_vector<float>(), testing::ElementsAre(1, 1));
  EXPECT_THAT(runner.run("empty", {}), testing::IsEmpty());
  runner.run("flip", {});
  runner.fetch_state();
  EXPECT_THAT(flags.value().to_vector<bool>(), testing::ElementsAre(false, false, true, true));
}

TEST_F(OnXlaDevices, ErrorsChangeNoStateAndLeaveTheRunnerWorking) {
  Buffer total(ones({2}));
  ExportedStep step;
  step.add_state("total", total);
  const auto add = [&](const Tensor& x) {
    total = total + x;
    check(isfinite(total), "the total is not finite");
    return sum(total);
  };
  step.add("add", add, ones({2}));
  XlaRunner runner(step, folder);
  EXPECT_EQ(runner.devices(), "1 cpu device");

  const Tensor bad = tensor({1.0F, std::numeric_limits<float>::infinity()});
  EXPECT_THAT([&] { runner.run("add", {bad}); },
              fails_with("check failed: the total is not finite\n  at "));
  EXPECT_THAT([&] { runner.run("add", {ones({3})}); }, fails_with("no graph for the arguments"));
  EXPECT_THAT([&] { runner.run("\xff", {}); }, fails_with("has no entry point"));
  EXPECT_THAT([&] { runner.write_state("total", ones({3})); },
              fails_with("cannot be given f32[3]"));
  EXPECT_EQ(runner.run("add", {ones({2})})[0].item<float>(), 4);
  EXPECT_THAT(total.value().to_vector<float>(), testing::ElementsAre(1, 1));
  runner.fetch_state();
  EXPECT_THAT(total.value().to_vector<float>(), testing::ElementsAre(2, 2));
}

}  // namespace
}  // namespace gradatim::trainer
