// An exported step behaves as the live one does.
#include <fstream>
#include <thread>

#include "base/files.h"
#include "export/fixture.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;
using Exported = StepFileTest;

struct Total : nn::Module<Total> {
  Buffer total{scalar(1.0F)};
  void fields(auto& visit) { visit("total", total); }
  Tensor forward(const Tensor& x) { return total = total + x; }
};

struct Outer : nn::Module<Outer> {
  Total inner;
  void fields(auto& visit) { visit("inner", inner); }
  Tensor forward(const Tensor& x) { return inner(x); }
};

TEST_F(Exported, AssignsToABufferInASubmodule) {
  Outer module;
  ExportedStep step = through_file(module, scalar(0.0F));
  EXPECT_EQ(step(scalar(2.0F)).at(0).item<float>(), 3);
  EXPECT_EQ(step(scalar(3.0F)).at(0).item<float>(), 6);
  step.save(path);
  EXPECT_EQ(load(path).read_state("inner.total").item<float>(), 6);
  EXPECT_EQ(module.inner.total.value().item<float>(), 1);

  const Signature& signature = step.signatures().at(0);
  EXPECT_THAT(names_of(signature.results), ElementsAre("output"));
  EXPECT_THAT(signature.writes, ElementsAre("inner.total"));
  EXPECT_THAT(step.ir("recorded"), HasSubstr("store"));
}

TEST_F(Exported, KeepsOldValuesAndSwaps) {
  Buffer a(scalar(1));
  Buffer b(scalar(2));
  ExportedStep step = through_file([&] {
    const Tensor old = a;
    a = b;
    b = old;
    return std::pair(old, a - b);
  });
  for (const int sign : {1, -1, 1}) {
    const std::vector<Tensor> results = step();
    EXPECT_EQ(results[0].item<int>(), sign > 0 ? 1 : 2);
    EXPECT_EQ(results[1].item<int>(), sign);
  }
}

struct Pair {
  Tensor x, y;
  void fields(auto& visit) {
    visit("x", x);
    visit("y", y);
  }
};

TEST_F(Exported, NamesEachInputByKind) {
  nn::Linear model(2, 1, {.bias = false});
  SGD optimizer(model, {.lr = 0.1, .momentum = 0.9});
  const Tensor scale = tensor({1.0F, 2.0F});
  const auto train = [&](const Pair& batch) {
    const Tensor loss = sum(model(dropout(batch.x * scale, 0.5)));
    optimizer.update(grad(loss, model));
    return std::map<std::string, Tensor>{{"loss", loss}};
  };
  const Signature signature = through_file(train, Pair{ones({2}), ones({3})}).signatures().at(0);

  std::vector<std::string> inputs;
  for (const TensorSpec& input : signature.inputs)
    inputs.push_back(std::string(to_string(input.kind)) + " " + input.name);
  EXPECT_THAT(inputs, UnorderedElementsAre("user_input x", "constant constant", "parameter weight",
                                           "buffer random_counter", "buffer optimizer.lr",
                                           "buffer optimizer.velocity.weight"));
  EXPECT_THAT(signature.writes,
              UnorderedElementsAre("weight", "random_counter", "optimizer.velocity.weight"));
  EXPECT_THAT(names_of(signature.arguments), ElementsAre("x", "y"));
  EXPECT_THAT(names_of(signature.results), ElementsAre("loss"));
}

TEST_F(Exported, SharesStateBetweenEntryPointsInTheirOwnModes) {
  nn::BatchNorm norm(1);
  const Tensor x = tensor({1.0F, 3.0F}, {2, 1});
  ExportedStep exported;
  exported.add("train", norm, x);
  norm.eval();
  exported.add("predict", norm, x);
  exported.save(path);

  ExportedStep step = load(path);
  EXPECT_THAT(values(step.run("train", {x})[0]), near({-1, 1}, 1e-4));
  EXPECT_THAT(values(step.run("predict", {x})[0]),
              near({0.8 / std::sqrt(1.1), 2.8 / std::sqrt(1.1)}, 1e-4));
  EXPECT_EQ(step.read_state("num_batches_tracked").item<int>(), 1);
  EXPECT_THAT([&] { step(x); }, fails_with("name one of predict, train"));
  EXPECT_THAT([&] { step.run("eval", {x}); },
              fails_with("no entry point \"eval\"; it has predict, train"));

  // Before it is saved, it runs on the live state.
  exported.run("train", {x});
  EXPECT_THAT(values(norm.running_mean), near({0.2}));
}

TEST_F(Exported, SavesEveryShapeThatTheStepRanWith) {
  Parameter w(scalar(2.0F));
  auto step = compile([&](Tensor x) { return matmul(std::exchange(x, {}), ones({3})) * w; });
  EXPECT_THAT([&] { step.save(path); }, fails_with("call it, or its prepare, first"));
  step(ones({1, 3}));
  step.prepare(ones({2, 3}));
  step(zeros({1, 3}));
  EXPECT_THROW(step(ones({4})), Error);
  auto moved = std::move(step);
  moved.save(path);

  ExportedStep loaded = load(path);
  EXPECT_EQ(loaded.signatures().size(), 2);
  EXPECT_THAT(values(loaded(ones({2, 3}))[0]), ElementsAre(6, 6));
  EXPECT_THAT(values(loaded(ones({1, 3}))[0]), ElementsAre(6));
  EXPECT_THAT(
      [&] { loaded(ones({5, 3})); },
      fails_with(
          "(f32[5,3]). Export it for those too, or pass one of:\n  (f32[1,3])\n  (f32[2,3])"));
  EXPECT_THAT([&] { loaded(ones({1, 3}, DType::f64)); }, fails_with("(f64[1,3])"));
}

TEST_F(Exported, TellsArgumentsApartThatWereOneTensor) {
  const Tensor one = scalar(1.0F);
  Buffer b(one);
  auto step = compile([&](const Tensor& x, const Tensor& y, const Tensor& z) {
    return x + 10 * y + 100 * one + 1000 * (z + b);
  });
  step(one, one, b.value());
  step.save(path);
  EXPECT_EQ(load(path)(scalar(2.0F), scalar(3.0F), scalar(4.0F))[0].item<float>(), 5132);
}

TEST_F(Exported, StoresTiedWeightsAndEqualConstantsOnce) {
  nn::Embedding embedding(1000, 64);
  nn::Linear head(64, 1000, {.bias = false});
  head.weight.tie(embedding.weight);
  head.weight.freeze();
  const std::vector<float> table(64'000, 0.5F);
  const auto forward = [&](const Tensor& tokens) {
    return head(embedding(tokens)) * sum(tensor(table, {64'000}));
  };
  ExportedStep exported;
  for (const std::int64_t length : {1, 2})
    exported.add("main", forward, zeros({length}, DType::i64));
  exported.add_state("embedding", embedding);
  exported.add_state("head", head);
  exported.save(path);
  EXPECT_LT(std::filesystem::file_size(path), 2.1 * 64'000 * sizeof(float));

  ExportedStep step = load(path);
  EXPECT_THAT(names_of(step.state()), ElementsAre("embedding.weight", "constant"));
  EXPECT_TRUE(step.parameters().at(0)->frozen());
  step.write_state("head.weight", ones({1000, 64}));
  EXPECT_EQ(amax(step(tensor<std::int64_t>({7}))[0]).item<float>(), 64 * 32'000);
  EXPECT_THAT([&] { step.write_state("constant", ones({64'000})); }, fails_with("is a constant"));
  EXPECT_THAT([&] { step.write_state("head.weight", ones({3})); },
              fails_with("cannot be given f32[3]"));
  EXPECT_THAT([&] { step.read_state("weight"); }, fails_with("it has embedding.weight, constant"));
}

TEST_F(Exported, GivesEveryStateANameOfItsOwn) {
  nn::Linear first(1, 1, {.bias = false});
  nn::Linear second(1, 1, {.bias = false});
  Parameter bare(ones({1}));
  Buffer unused(scalar(true));
  ExportedStep step;
  step.add("main", [&] { return second(first(bare)); });
  EXPECT_THAT(names_of(step.state()), ElementsAre("weight", "weight_2", "parameter"));

  step.add_state("weight", bare);
  step.add_state("naïve \"flag\"", unused);
  EXPECT_THAT([&] { step.add_state("weight", unused); }, fails_with("two states"));
  for (const char* bad : {"", "a\nb", "\xff"})
    EXPECT_THAT([&] { step.add_state(bad, unused); }, fails_with("name"));
  step.save(path);
  EXPECT_THAT(names_of(load(path).state()),
              ElementsAre("weight_2", "weight_3", "weight", "naïve \"flag\""));
}

TEST_F(Exported, KeepsEveryDTypeAndEmptyTensors) {
  std::vector<Buffer> buffers;
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    for (const std::int64_t size : {0, 3})
      buffers.emplace_back(astype(arange(size), static_cast<DType>(i)));
  }
  const std::vector<Tensor> results =
      through_file([&] { return std::vector<Tensor>(buffers.begin(), buffers.end()); })();
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    EXPECT_EQ(results.at(i).dtype(), buffers[i].dtype());
    EXPECT_EQ(values(results[i]), values(buffers[i]));
  }
}

TEST_F(Exported, HasARandomCounterOfItsOwn) {
  const auto draw = [] { return rand({4}); };
  ExportedStep step = through_file(draw);
  const Values first = values(step()[0]);
  const Values second = values(step()[0]);
  EXPECT_NE(first, second);
  EXPECT_EQ(values(draw()), first);
  EXPECT_EQ(values(draw()), second);
}

TEST_F(Exported, SavesTheCounterOfTheThreadThatRanTheStep) {
  auto step = compile([] { return rand({4}); });
  manual_seed(7);
  step();
  std::thread([&] { step.save(path); }).join();
  EXPECT_EQ(values(load(path)()[0]), values(step()));
}

TEST_F(Exported, KeepsItsNamesAndItsParameters) {
  nn::Linear older(1, 1, {.bias = false});
  nn::Linear newer(1, 2, {.bias = false});
  ExportedStep step;
  step.add("newer", newer, ones({1}));
  step.add("older", older, ones({1}));
  EXPECT_EQ(step.read_state("weight").size(0), 2);

  step.parameters()[1]->tie(Parameter(ones({1, 1})));
  EXPECT_THAT([&] { step.run("older", {ones({1})}); }, fails_with("tie the other one to it"));
}

TEST_F(Exported, ChangesNoStateWhenARunFails) {
  Buffer count(scalar(0));
  const auto look_up = [&](const Tensor& index) {
    count = count + 1;
    check(index != 1, "not one");
    return take(arange(3), index, 0);
  };
  ExportedStep step = through_file(look_up, scalar(0));
  EXPECT_THAT([&] { step(scalar(1)); }, fails_with("not one"));
  for (const int index : {-1, 3, INT32_MAX, INT32_MIN})
    EXPECT_THAT([&] { step(scalar(index)); }, fails_with("out of range"));
  EXPECT_EQ(step(scalar(2))[0].item<int>(), 2);
  EXPECT_EQ(step.read_state("buffer").item<int>(), 1);
}

TEST_F(Exported, LeavesAValueThatWasReadAlone) {
  Total module;
  ExportedStep step = through_file(module, scalar(0.0F));
  const Tensor before = step.read_state("total");
  EXPECT_EQ(step(step.read_state("total"))[0].item<float>(), 2);
  EXPECT_EQ(before.item<float>(), 1);
}

// ---- What cannot be exported

TEST_F(Exported, RefusesAGraphBreakWithItsLine) {
  const std::string line = line_here(1);
  auto step = compile([](const Tensor& x) { return x.item<float>() > 0 ? x : -x; });
  step(scalar(1.0F));
  EXPECT_THAT([&] { step.save(path); },
              testing::ThrowsMessage<Error>(AllOf(HasSubstr("graph break"), HasSubstr(line))));
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(Exported, RefusesAPlainAttributeWithItsLine) {
  Tensor last;
  const std::string line = line_here(1);
  const auto keep = [&](const Tensor& x) { last = x * 2; };
  EXPECT_THAT([&] { through_file(keep, ones({2})); },
              testing::ThrowsMessage<Error>(AllOf(HasSubstr("plain attribute"), HasSubstr(line))));
}

TEST_F(Exported, RefusesWhatAFileWouldFreezeUnseen) {
  int calls = 0;
  EXPECT_THAT([&] { through_file([&] { return scalar(++calls); }); },
              fails_with("export: the step is not pure"));

  const std::vector<float> memory = {1, 2};
  const Tensor borrowed = borrow(memory, {2});
  EXPECT_THAT([&] { through_file([&] { return borrow(memory, {2}) * 2; }); },
              fails_with("for export"));
  EXPECT_THAT([&] { through_file([&] { return borrowed * 2; }); }, fails_with("borrowed memory"));

  auto step = compile([](const Tensor& x, double rate) { return x * rate; });
  step(ones({2}), 0.5);
  EXPECT_THAT([&] { step.save(path); }, fails_with("arguments must be tensors"));
  EXPECT_THAT([&] { through_file(step, ones({2}), 0.5); }, fails_with("arguments must be tensors"));
  EXPECT_THAT(
      values(through_file([&](const Tensor& x) { return step(x, 0.5); }, ones({2}))(ones({2}))[0]),
      ElementsAre(0.5, 0.5));
}

TEST_F(Exported, RefusesTwoGraphsForOneCall) {
  ExportedStep step;
  EXPECT_THAT([&] { step.save(path); }, fails_with("no entry point"));
  const auto twice = [](const Tensor& x) { return x * 2; };
  step.add("main", twice, ones({2}));
  EXPECT_THAT([&] { step.add("main", twice, zeros({2})); }, fails_with("already has a graph"));
}

TEST_F(Exported, LeavesTheOldFileWhenASaveFails) {
  // The state is computed as it is written, and so fails part of the way through.
  Buffer good(ones({1 << 16}));
  Buffer bad(take(ones({2}), scalar(5), 0));
  put(path, "old");
  EXPECT_THAT([&] { through_file([&] { return good + bad; }); }, fails_with("out of range"));
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);

  ExportedStep step = through_file([&] { return good + 1; });
  EXPECT_THAT([&] { step.save(folder / "missing/step.gstep"); },
              fails_with("No such file or directory"));
  EXPECT_THAT([&] { step.save(folder); }, fails_with("cannot write"));
}

// It takes 4.5 GiB of memory and of disk, so it runs only with --gtest_also_run_disabled_tests.
TEST_F(Exported, DISABLED_SavesAndLoadsPast4GiBWithNoSecondCopy) {
  constexpr std::int64_t kCount = 4608_MiB / sizeof(std::int64_t);
  {
    Buffer large(arange(kCount));
    Buffer after(scalar(7));
    ExportedStep step;
    step.add(
        "main", [&](const Tensor& index) { return take(large, index, 0) + after; },
        scalar<std::int64_t>(0));
    step.save(path);
  }
  EXPECT_GT(std::filesystem::file_size(path), 4608_MiB);
  EXPECT_EQ(load(path)(scalar(kCount - 1))[0].item<std::int64_t>(), kCount + 6);
  EXPECT_LT(os::peak_resident_bytes(), 4608_MiB + 256_MiB);
}

}  // namespace
}  // namespace gradatim
