#pragma once

#include <gradatim/compile.h>
#include <gradatim/optimizers.h>

#include <gradatim/export.h>

#include "base/os.h"
#include "hub/model_config.h"
#include "hub/model_source.h"
#include "trainer/dataset.h"
#include "trainer/settings.h"

namespace gradatim::trainer {

// A model, its optimizer and the one program that trains it. Making one reads only config.json:
// the weights are random, and take no memory until a step runs.
class TrainingStep {
 public:
  struct Result {
    double loss;
    double grad_norm;
  };

  TrainingStep(const Settings& settings, const hub::ModelSource& source);
  TrainingStep(const TrainingStep&) = delete;
  TrainingStep& operator=(const TrainingStep&) = delete;

  const hub::ModelConfig& config() const { return config_; }
  const Batching& batching() const { return batching_; }
  nn::CausalLM& model() { return *model_; }
  std::int64_t parameter_count() const;
  // Nothing if all the weights are trained.
  const std::optional<nn::LoraOptions>& lora() const { return lora_; }

  // Compiles a step that fits train.memory_budget, and computes nothing. With no budget the fastest
  // step is taken if it fits `machine_bytes`, and otherwise a budget is chosen, and returned.
  // `data_bytes` is what the caller will hold meanwhile.
  std::optional<std::int64_t> prepare(std::int64_t data_bytes = 0,
                                      std::int64_t machine_bytes = os::memory_limit());
  // What the process holds beside the step's own memory, at the most.
  std::int64_t overhead_bytes() const { return overhead_bytes_; }
  // Frees the step's working memory. It can be prepared again.
  void release() { step_ = compiled(0); }
  Result run(const Batch& batch, double lr);

  Report report() const { return step_.report(); }
  Profile profile() const { return step_.profile(); }
  std::vector<Tradeoff> tradeoffs() const { return step_.tradeoffs(); }
  std::string ir(std::string_view stage);

  // With the entry points train, eval and predict, which share the model's state.
  ExportedStep exported();

 private:
  using Compiled = Step<std::function<std::pair<Tensor, Tensor>(const Batch&)>>;

  std::pair<Tensor, Tensor> record(const Batch& batch);
  // It is shaped like a real one, so that the program is the one that `run` will ask for.
  Batch blank_batch() const;
  Compiled compiled(std::int64_t memory_budget);
  void prepare_within(std::int64_t process_bytes, std::string_view limit);

  hub::ModelConfig config_;
  Batching batching_;
  std::unique_ptr<nn::CausalLM> model_;
  std::optional<nn::LoraOptions> lora_;
  AdamW optimizer_;
  Settings settings_;
  std::int64_t overhead_bytes_ = 0;
  // That of the step alone, or 0.
  std::int64_t memory_budget_ = 0;
  Compiled step_;
};

}  // namespace gradatim::trainer
