#pragma once

#include "base/os.h"
#include "trainer/loop/learner.h"
#include "trainer/xla/xla_runner.h"

namespace gradatim::trainer {

// Training every weight needs more memory than there is, and LoRA may not.
class NeedsLora : public Error {
 public:
  using Error::Error;
};

// A learner's entry points, compiled to fit the memory of the CPU or a GPU, or handed to XLA.
class TrainingStep {
 public:
  struct Result {
    double loss;
    double grad_norm;

    bool is_finite() const;
  };

  // `data_bytes` is the host memory that the caller holds while training. This computes nothing.
  TrainingStep(const Settings& settings, Learner& learner, const Job& job, Learner::Needs needs,
               std::int64_t data_bytes = 0);

  // Compiles to fit train.memory_budget. With no budget, the fastest plan is taken if it fits nine
  // tenths of `total_bytes`, the size of the machine's or the card's memory. Otherwise those nine
  // tenths become the budget, which is returned.
  std::optional<std::int64_t> prepare(std::int64_t total_bytes);
  // Replaces `prepare` for XLA, once the weights are loaded. `folder` is for scratch files.
  void move_to_xla(const std::filesystem::path& folder);
  // Empty unless XLA runs the steps.
  std::string xla_devices() const { return xla_ ? xla_->devices() : ""; }
  // Copies XLA's state back to the learner. Our own devices need no such copy.
  void fetch_state();

  // For messages: "training", or "evaluation" if it has no other graphs.
  std::string_view activity() const { return needs_.train.empty() ? "evaluation" : "training"; }
  // Whether a step that is not finite leaves the state as it was.
  bool is_guarded() const { return needs_.is_guarded; }
  // One update, from the mean loss over the targets of all these micro-batches.
  Result run(std::span<const data::Batch> batches, double lr);
  // With dropout off.
  Score evaluate(const data::Batch& batch);

  // The rest describes the longest batch, in the entry point that does most of the work.
  const Report& report() const { return report_; }
  const std::optional<Profile>& profile() const { return profile_; }
  std::vector<Tradeoff> tradeoffs() { return step_.tradeoffs(); }
  std::string ir(std::string_view stage);

  // An upper bound on what the process holds beside the step, in the memory of the step's device.
  std::int64_t overhead_bytes() const { return overhead_bytes_; }
  // The largest peak of all graphs and of saving the model, with that overhead.
  std::int64_t process_bytes() const { return peak_bytes_ + overhead_bytes_; }
  // A budget that has room to compile a plan with this peak, to run it and to save the model.
  std::int64_t budget_for(std::int64_t peak_bytes) const;
  // What other work may take of the budget, or else of the device, before the first run and once
  // this is gone. That is beside the state, and what it takes to compile the work.
  std::int64_t room_beside_state() const;
  // For one update, with all its micro-batches.
  std::int64_t sent_bytes() const { return sent_bytes_; }
  double predicted_seconds() const { return predicted_seconds_; }

 private:
  std::int64_t saving_bytes() const;
  std::optional<std::int64_t> compile(std::int64_t memory_budget);
  void prepare_within(std::int64_t process_bytes, std::string_view limit);
  std::vector<Tensor> call(std::string_view entry, const std::vector<Tensor>& arguments);
  Result run_whole(const data::Batch& batch);
  Result run_in_parts(std::span<const data::Batch> batches);

  Settings settings_;
  Learner& learner_;
  Learner::Needs needs_;
  CompileOptions options_;
  std::int64_t overhead_bytes_;
  ExportedStep step_;
  std::unique_ptr<XlaRunner> xla_;

  Report report_;
  std::optional<Profile> profile_;
  // The most that the process may hold.
  std::int64_t limit_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;
  std::int64_t sent_bytes_ = 0;
  double predicted_seconds_ = 0;
};

}  // namespace gradatim::trainer
