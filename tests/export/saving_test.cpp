// What step files and checkpoints keep besides parameters and buffers.
#include <gradatim/c_api.h>

#include "export/fixture.h"
#include "export/step_file.h"

namespace gradatim {
namespace {

using testing::Each;
using testing::ElementsAre;
using Saving = StepFileTest;

// ---- Tensor fields

struct Offset : nn::Module<Offset> {
  explicit Offset(float value) : table(tensor({value})) {}
  void fields(auto& visit) { visit("table", table); }
  Tensor forward(const Tensor& x) const { return x + table; }

  Tensor table;
};

TEST_F(Saving, KeepsATensorFieldThatADirectCallOfForwardReads) {
  enum class Known : std::uint8_t { named_before, named_after, by_its_gradient };
  for (const Known known : {Known::named_before, Known::named_after, Known::by_its_gradient}) {
    const auto step_of = [&](Offset& model) {
      const auto forward = [&](const Tensor& x) {
        const Tensor y = model.forward(x);
        if (known == Known::by_its_gradient) grad(sum(y), model);
        return y;
      };
      ExportedStep step;
      if (known == Known::named_before) step.add_state("m", model);
      step.add("main", forward, zeros({1}));
      if (known == Known::named_after) step.add_state("m", model);
      return step;
    };
    const std::filesystem::path state = folder / std::to_string(static_cast<int>(known));
    Offset saved(1);
    step_of(saved).save_checkpoint(state);
    Offset loaded(5);
    ExportedStep step = step_of(loaded);
    step(zeros({1}));
    step.load_checkpoint(state);
    for (const Tensor& y : {loaded.table, step(zeros({1}))[0]})
      EXPECT_THAT(values(y), ElementsAre(1));
  }
}

TEST_F(Saving, RefusesTwoValuesForFieldsThatAGraphReadsAsOne) {
  std::array saved = {Offset(1), Offset(1)};
  ExportedStep from;
  from.add_state("m", saved);
  from.save_checkpoint(folder / "equal");
  saved[1].table = tensor({2.0F});
  from.save_checkpoint(folder / "unequal");

  std::array loaded = {Offset(5), Offset(5)};
  loaded[1].table = loaded[0].table;
  ExportedStep to;
  to.add_state("m", loaded);
  to.add("main", [&](const Tensor& x) { return loaded[1](loaded[0](x)); }, zeros({1}));
  to.load_checkpoint(folder / "equal");
  EXPECT_THAT(values(to(zeros({1}))[0]), ElementsAre(2));
  EXPECT_THAT([&] { to.load_checkpoint(folder / "unequal"); }, fails_with("held one tensor"));
}

TEST_F(Saving, KeepsATensorFieldAsItIsByThen) {
  Offset saved(1);
  ExportedStep from;
  from.add_state("m", saved);
  saved.table = tensor({2.0F});
  from.save_checkpoint(folder / "state");

  std::vector<Offset> loaded;
  ExportedStep to;
  to.add("main", loaded.emplace_back(5), zeros({1}));
  to.add_state("m", loaded[0]);
  loaded.reserve(8);
  auto replayed = compile([&] { return loaded[0](zeros({1})); }, {.record_once = true});
  replayed();
  to.load_checkpoint(folder / "state");
  for (const Tensor& y : {loaded[0].table, to(zeros({1}))[0], replayed()})
    EXPECT_THAT(values(y), ElementsAre(2));

  to.save(path);
  EXPECT_THAT(values(load(path).read_state("m.table")), ElementsAre(2));
}

TEST_F(Saving, FindsTheTensorFieldsThatAnEntryPointUses) {
  Offset saved(1);
  through_file(saved, zeros({1})).save_checkpoint(folder / "state");

  auto loaded = std::make_unique<Offset>(5);
  ExportedStep step;
  step.add("main", *loaded, zeros({1}));
  step.load_checkpoint(folder / "state");
  EXPECT_THAT(values(loaded->table), ElementsAre(1));
  loaded.reset();
  step.load_checkpoint(folder / "state");
  EXPECT_THAT(values(step(zeros({1}))[0]), ElementsAre(1));
}

TEST_F(Saving, LeavesEachGraphTheFieldThatItWasRecordedWith) {
  Offset module(1);
  ExportedStep step;
  step.add("first", module, zeros({1}));
  module.table = tensor({2.0F, 3.0F});
  step.add("second", module, zeros({1}));
  step.save(path);
  ExportedStep loaded = load(path);
  EXPECT_THAT(values(loaded.run("first", {zeros({1})})[0]), ElementsAre(1));
  EXPECT_THAT(values(loaded.run("second", {zeros({1})})[0]), ElementsAre(2, 3));
  EXPECT_THAT(values(loaded.read_state("table")), ElementsAre(2, 3));
}

TEST_F(Saving, LoadsACheckpointThatLacksATensorField) {
  Buffer count(scalar(1));
  ExportedStep step;
  step.add_state("count", count);
  step.save_checkpoint(folder / "state");
  Offset module(5);
  step.add_state("m", module);
  count = scalar(2);
  step.load_checkpoint(folder / "state");
  EXPECT_THAT(values(module(count)), ElementsAre(6));
  EXPECT_THAT([&] { step.add_state("bare", module.table); }, fails_with("make it a Buffer"));
}

TEST_F(Saving, LeavesTheOptimizerKnowingItsRate) {
  nn::Linear model(1, 1);
  AdamW optimizer(model, {.lr = 0.5});
  ExportedStep step;
  step.add("train", [&] { optimizer.update(grad(sum(model(ones({1}))), model)); });
  step.save_checkpoint(folder / "state");
  optimizer.set_lr(0.1);
  step.load_checkpoint(folder / "state");
  EXPECT_EQ(optimizer.lr(), 0.5);
  step.write_state("optimizer.lr", scalar(0.5) / 2);
  EXPECT_EQ(optimizer.lr(), 0.25);
}

// ---- The step that ran

TEST_F(Saving, WritesTheStepInTheModesThatItRanIn) {
  for (const bool record_once : {false, true}) {
    nn::BatchNorm norm(1);
    nn::PureModule<nn::Dropout> drop(0.5);
    SGD optimizer(norm, {.lr = 0.1});
    auto step = compile(
        [&](const Tensor& x) {
          Tensor loss = sum(exp(drop(norm.forward(x))));
          optimizer.update(grad(loss, norm));
          return loss;
        },
        {.record_once = record_once});
    const Tensor x = evaluate(randn({8, 1}));
    step(x);
    norm.eval();
    drop.eval();
    drop.mark_checkpointed();
    norm.weight.freeze();
    step.save(path);
    EXPECT_TRUE(!norm.training() && !drop.training() && norm.weight.frozen());

    norm.train();
    drop.train();
    norm.weight.freeze(false);
    drop.mark_checkpointed(false);
    ExportedStep loaded = load(path);
    EXPECT_EQ(values(loaded(x)[0]), values(step(x)));
    EXPECT_EQ(values(loaded.read_state("weight")), values(norm.weight));
    EXPECT_EQ(values(loaded.read_state("running_var")), values(norm.running_var));
  }
}

TEST_F(Saving, WritesEachShapeInTheModeOfItsLatestCall) {
  nn::Dropout drop(1);
  auto step = compile([&](const Tensor& x) { return drop(x); });
  step(ones({1}));
  step(ones({2}));
  drop.eval();
  step(ones({2}));
  drop.train();
  step.save(path);
  ExportedStep loaded = load(path);
  EXPECT_THAT(values(loaded(ones({1}))[0]), ElementsAre(0));
  EXPECT_THAT(values(loaded(ones({2}))[0]), ElementsAre(1, 1));
}

TEST_F(Saving, RefusesAStepThatHasChangedSinceItRan) {
  double gain = 2;
  auto step = compile([&](const Tensor& x) { return x * gain; });
  step(ones({1}));
  gain = 3;
  EXPECT_THAT([&] { step.save(path); }, fails_with("no longer does what it did"));
  step.prepare(ones({1}));
  step.save(path);
  EXPECT_THAT(values(load(path)(ones({1}))[0]), ElementsAre(3));
}

// ---- Precision and budget

// The file's one entry point is matmul(x, x) for x[8,8], in bf16 and with a budget of 1 MiB.
TEST_F(Saving, KeepsThePrecisionAndTheBudgetAsDefaults) {
  const Tensor x = full({8, 8}, 1.001);
  auto step = compile([](const Tensor& a) { return matmul(a, a); },
                      {.memory_budget = 1_MiB, .precision = DType::bf16});
  EXPECT_THAT(values(step(x)), Each(8));
  step.save(path);

  for (const std::filesystem::path& file : {path, {GRADATIM_FILES "/version-3-defaults.gstep"}}) {
    EXPECT_EQ(gstep::read(file).manifest.version, 3);
    EXPECT_EQ(gstep::read(file).manifest.memory_budget, 1_MiB);
    const CompileOptions unrelated{.threads = 1};
    EXPECT_THAT(values(load(file, unrelated)(x)[0]), Each(8));
    EXPECT_THAT(values(load(file, {.precision = DType::f32})(x)[0]),
                near(Values(64, 8.016008), 1e-5));
  }
  load(path, {.memory_budget = 0, .precision = DType::f32}).save(path);
  EXPECT_EQ(gstep::read(path).manifest.version, 1);
}

TEST_F(Saving, GivesCTheDefaultsOfTheFile) {
  ExportedStep exported({.memory_budget = 1, .precision = DType::bf16});
  exported.add("main", [](const Tensor& a) { return matmul(a, a); }, ones({8, 8}));
  exported.save(path);
  EXPECT_THROW(load(path).prepare(), BudgetError);

  gradatim_step* step = nullptr;
  ASSERT_EQ(gradatim_load(path.c_str(), &step), GRADATIM_OK);
  const std::array<std::int64_t, 2> shape = {8, 8};
  std::vector<float> x(64, 1.001F);
  std::vector<float> y(64);
  const gradatim_tensor argument{x.data(), GRADATIM_F32, 2, shape.data()};
  const gradatim_tensor result{y.data(), GRADATIM_F32, 2, shape.data()};
  const auto run = [&] { return gradatim_run(step, nullptr, &argument, 1, &result, 1); };
  gradatim_set_threads(step, 1);
  EXPECT_EQ(run(), GRADATIM_OVER_BUDGET);
  gradatim_set_memory_budget(step, 0);
  EXPECT_EQ(run(), GRADATIM_OK);
  EXPECT_THAT(y, Each(8));
  gradatim_set_precision(step, GRADATIM_F32);
  EXPECT_EQ(run(), GRADATIM_OK);
  EXPECT_THAT(y, Each(testing::FloatEq(8.016008F)));
  gradatim_free(step);
}

}  // namespace
}  // namespace gradatim
