// Checkpoints, from some ranks to others.
#include "export/checkpoint.h"

#include "base/files.h"
#include "sharding/job.h"
#include "support/scratch.h"

namespace gradatim {
namespace {

namespace fs = std::filesystem;
using Sharding::data;
using Sharding::zero3;
using testing::ElementsAre;

struct Tiny : nn::Module<Tiny> {
  nn::Embedding embedding{7, 5};
  nn::Linear frozen{5, 5};
  nn::Linear head{5, 7};

  Tiny() {
    head.weight.tie(embedding.weight);
    frozen.weight.freeze();
  }
  void fields(auto& visit) {
    visit("embedding", embedding);
    visit("frozen", frozen);
    visit("head", head);
  }
  Tensor forward(const Tensor& tokens) {
    return head(dropout(tanh(frozen(embedding(tokens))), 0.2));
  }
};

struct Session {
  Session(const Job& job, std::uint64_t seed)
      : model((manual_seed(seed), Tiny())), step(job.options) {
    const auto train = [&](const Tensor& tokens) {
      Tensor loss = cross_entropy(model(job.marked(tokens)), remainder(tokens + 1, 7));
      optimizer.update(grad(loss, model));
      return loss;
    };
    step.add_state("", model);
    step.add("train", train, tokens);
  }

  Outcome state() const {
    Outcome all;
    for (const TensorSpec& spec : step.state()) all[spec.name] = values(step.read_state(spec.name));
    return all;
  }

  Tensor tokens = evaluate(remainder(arange(12), 7));
  Tiny model;
  AdamW optimizer{model, {.lr = 0.05, .eps = 1e-3}};
  ExportedStep step;
};

class Checkpoint : public ScratchTest {
 protected:
  // After one step. Returns the state.
  Outcome save(const Split& split, const CheckpointOptions& options = {}) const {
    Outcome state;
    on_job(split, [&](const Job& job) {
      Session run(job, 1);
      run.step(run.tokens);
      run.step.save_checkpoint(saved, options);
      if (const Outcome own = run.state(); job.rank() == 0) state = own;
    });
    return state;
  }

  // On every rank, and with nothing changed.
  void expect_refusal(const std::string& message) const {
    on_job({2, zero3}, [&](const Job& job) {
      Session run(job, 2);
      const Outcome before = run.state();
      EXPECT_THAT([&] { run.step.load_checkpoint(saved); },
                  testing::AllOf(fails_with(message), fails_with(saved.string())));
      EXPECT_EQ(run.state(), before);
    });
  }

  void expect_refusal(const fs::path& name, const std::string& bytes,
                      const std::string& message) const {
    const std::string original = read_file(saved / name);
    put(saved / name, bytes);
    expect_refusal(message);
    put(saved / name, original);
  }

  std::string edited(const fs::path& name, const std::string& from, const std::string& to) const {
    std::string text = read_file(saved / name);
    return text.replace(text.find(from), from.size(), to);
  }

  const fs::path saved = folder / "step-1";
};

TEST_F(Checkpoint, ResumesBitForBitWithFrozenAndTiedWeights) {
  on_job({2, zero3}, [&](const Job& job) {
    Session first(job, 1);
    const Values frozen = values(first.model.frozen.weight);
    first.step(first.tokens);
    first.step.save_checkpoint(saved);
    first.step(first.tokens);
    const Outcome uninterrupted = first.state();

    Session second(job, 2);
    second.step.load_checkpoint(saved);
    second.step(second.tokens);
    EXPECT_EQ(second.state(), uninterrupted);
    EXPECT_EQ(values(second.model.frozen.weight), frozen);
    EXPECT_EQ(second.model.head.weight.id(), second.model.embedding.weight.id());
  });
}

TEST_F(Checkpoint, GoesFromAnyRanksToAnyOthers) {
  Session alone({}, 1);
  for (int i = 0; i < 2; ++i) alone.step(alone.tokens);
  const Outcome uninterrupted = alone.state();
  const std::vector<Split> splits = {{1, zero3}, {2, data}, {3, zero3}, {4, zero3}};
  for (const Split& from : splits) {
    fs::remove_all(saved);
    const Outcome state = save(from);
    for (const Split& to : splits) {
      on_job(to, [&](const Job& job) {
        Session run(job, 2);
        run.step.load_checkpoint(saved);
        EXPECT_EQ(run.state(), state);
        run.step(run.tokens);
        expect_close(run.state(), uninterrupted);
      });
    }
  }
}

TEST_F(Checkpoint, CanLeaveOutFrozenWeightsAndHoldFiles) {
  Outcome state = save({2, zero3}, {.keep_frozen = false, .files = {{"progress.json", "{}"}}});
  Session run({}, 2);
  state["frozen.weight"] = values(run.model.frozen.weight);
  run.step.load_checkpoint(saved);
  EXPECT_EQ(run.state(), state);
  run.model.frozen.weight.freeze(false);
  EXPECT_THAT([&] { run.step.load_checkpoint(saved); }, fails_with("leaves out \"frozen.weight\""));

  ckpt::Reader reader(saved);
  EXPECT_EQ(reader.file("progress.json"), "{}");
  put(saved / "progress.json", "[]");
  EXPECT_THAT([&] { reader.verify(); }, fails_with("progress.json is damaged"));
}

TEST_F(Checkpoint, RefusesDamage) {
  save({3, zero3});
  const std::string name = "rank-2.safetensors";
  std::string bytes = read_file(saved / name);
  expect_refusal(name, bytes.substr(0, bytes.size() - 1), name);
  expect_refusal(name, "", name);
  expect_refusal(name, read_file(saved / "rank-1.safetensors"), "not the file that the manifest");
  bytes.back() ^= 1;
  expect_refusal(name, bytes, name + " is damaged: the hash of");

  const std::string manifest = "checkpoint.json";
  expect_refusal(manifest, read_file(saved / manifest).substr(0, 200),
                 "checkpoint.json is damaged: it is not valid JSON");
  expect_refusal(manifest, edited(manifest, "\"spread\": true", "\"spread\": false"), "is damaged");
  expect_refusal(manifest, edited(manifest, "\"version\": 1", "\"version\": 2"),
                 "upgrade Gradatim");
  fs::remove(saved / name);
  expect_refusal(name);
  fs::remove(saved / manifest);
  expect_refusal("it has no checkpoint.json");
}

TEST_F(Checkpoint, RefusesAnotherModel) {
  save({2, zero3});
  const auto loading = [&](const char* name, const Shape& shape) {
    return [=, this] {
      Parameter state(zeros(shape));
      ExportedStep step;
      step.add_state(name, state);
      step.load_checkpoint(saved);
    };
  };
  EXPECT_THAT(loading("other", {7}), fails_with("it lacks \"other\""));
  EXPECT_THAT(loading("head.bias", {8}), fails_with("f32[7] there, and f32[8] here"));
  EXPECT_THAT(loading("head.bias", {7}), fails_with("has no place here"));
}

TEST_F(Checkpoint, AppearsWholeOrNotAtAll) {
  put("step-1.partial/rank-7.safetensors", "left by a job that died");
  on_job({2, zero3}, [&](const Job& job) {
    const Session run(job, 1);
    EXPECT_THAT([&] { run.step.save_checkpoint(saved, {.files = {{"../escape", ""}}}); },
                fails_with("cannot hold a file named"));
    if (job.rank() == 0) {
      EXPECT_TRUE(fs::is_empty(folder));
    }
    run.step.save_checkpoint(saved / "");
    EXPECT_THAT([&] { run.step.save_checkpoint(saved); }, fails_with("already exists"));
  });
  EXPECT_NO_THROW(ckpt::Reader(saved).verify());
  EXPECT_EQ(std::distance(fs::directory_iterator(saved), {}), 3);
}

// Two ranks saved it. Every later release must open it: never rewrite it.
TEST_F(Checkpoint, OfVersion1Opens) {
  Parameter weight(zeros({1, 3}));
  Buffer steps(scalar(0));
  ExportedStep step;
  step.add_state("weight", weight);
  step.add_state("steps", steps);
  step.load_checkpoint(GRADATIM_FILES "/checkpoint-1");
  EXPECT_THAT(values(weight), ElementsAre(1.5, -2, 3));
  EXPECT_THAT(values(steps), ElementsAre(7));
  EXPECT_EQ(ckpt::Reader(GRADATIM_FILES "/checkpoint-1").file("note.txt"), "hello\n");
}

}  // namespace
}  // namespace gradatim
