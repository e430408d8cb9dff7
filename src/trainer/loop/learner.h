#pragma once

#include <gradatim/export.h>
#include <gradatim/optimizers.h>
#include <gradatim/sharding.h>

#include "data/batch.h"
#include "hub/model_config.h"
#include "hub/model_source.h"
#include "trainer/config/settings.h"
#include "trainer/loop/job.h"

namespace gradatim::trainer {

// A model, its optimizer, and the entry points that train them. Making one reads only config.json:
// the weights are random, and take no memory until a step runs.
class Learner {
 public:
  // The graphs that a run needs.
  struct Needs {
    // The shapes of the batches, the longest first.
    std::vector<data::Batching> train, eval;
    // Whether a loss or gradient that is not finite must leave the state as it was.
    bool is_guarded = true;
  };

  // For evaluation there is no optimizer, and every weight of the base is frozen.
  enum class Purpose : std::uint8_t { training, evaluation };

  Learner(const Settings& settings, const hub::ModelSource& source, const Job& job,
          Purpose purpose = Purpose::training);
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  const hub::ModelConfig& config() const { return config_; }
  // The shape of a micro-batch, over all ranks or devices together.
  const data::Batching& batching() const { return batching_; }
  nn::CausalLM& model() { return *model_; }
  std::int64_t parameter_count() const;
  // Nothing if all the weights are trained.
  const std::optional<nn::LoraOptions>& lora() const { return lora_; }

  // Gives frozen weights the types that the files of a local folder have, which config.json may get
  // wrong. It reads no weights.
  void adopt_stored_dtypes(const hub::ModelSource& source);
  // Returns the weights' fingerprint, or nothing if the source has none and they stay random. If
  // frozen weights are not of the dtype that config.json gives, their parameters are replaced, and
  // `rebuild_steps` is called before any is read.
  std::optional<hub::Fingerprint> load_weights(const hub::ModelSource& source, const Job& job,
                                               const std::function<void()>& rebuild_steps = {});

  // Its first graph does most of the work. A batch is its tokens, labels and any positions.
  //   train(batch) -> loss, grad_norm, unless the run accumulates; then
  //   accumulate(batch, weight, keep) -> weight x summed loss, whose gradient it adds to the sums,
  //                                      or with `keep` false puts in their place, and
  //   update() -> grad_norm
  //   eval(batch) -> summed loss, hits
  ExportedStep step_to_run(const CompileOptions& options, const Needs& needs);
  // With the entry points train, eval and predict, as docs/fine-tuning/training.md describes them.
  // It is always guarded.
  ExportedStep step_to_export(const CompileOptions& options);
  // The state that a checkpoint holds, under names that no setting changes. This step is never run.
  ExportedStep lasting_state(const CompileOptions& options);

  // Whether a step failed for no other reason than its guard.
  static bool is_not_finite(const Error& error);

 private:
  struct Inputs;
  struct Measures;

  bool has_frozen_base() const { return lora_ || !optimizer_; }
  static Inputs blank_inputs(const data::Batching& shape);
  Inputs placed(const Inputs& inputs);
  Tensor loss(const Inputs& inputs, Reduction reduction);
  Tensor update(const Gradients& gradients, bool is_guarded);
  void add_train(ExportedStep& step, const data::Batching& shape, bool is_guarded);
  void add_accumulation(ExportedStep& step, const Needs& needs);

  bool accumulates_;
  bool on_xla_;
  hub::ModelConfig config_;
  Mesh mesh_;
  data::Batching batching_;
  std::unique_ptr<nn::CausalLM> model_;
  std::optional<nn::LoraOptions> lora_;
  std::optional<AdamW> optimizer_;
};

}  // namespace gradatim::trainer
