#pragma once

#include <gradatim/compile.h>
#include <gradatim/optimizers.h>

#include "hub/model_config.h"
#include "hub/repository.h"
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

  TrainingStep(const Settings& settings, const hub::Repository& repository);
  TrainingStep(const TrainingStep&) = delete;
  TrainingStep& operator=(const TrainingStep&) = delete;

  const hub::ModelConfig& config() const { return config_; }
  const Batching& batching() const { return batching_; }
  nn::CausalLM& model() { return *model_; }
  std::int64_t parameter_count() const;

  // Compiles, and computes nothing.
  void prepare();
  Result run(const Batch& batch, double lr);

  Report report() const { return step_.report(); }
  Profile profile() const { return step_.profile(); }
  std::string ir(std::string_view stage) const { return step_.ir(stage); }

 private:
  std::pair<Tensor, Tensor> record(const Batch& batch);

  hub::ModelConfig config_;
  Batching batching_;
  std::unique_ptr<nn::CausalLM> model_;
  AdamW optimizer_;
  Step<std::function<std::pair<Tensor, Tensor>(const Batch&)>> step_;
};

}  // namespace gradatim::trainer
