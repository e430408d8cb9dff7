#include "trainer/loop/trainer.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "trainer/loop/schedule.h"

namespace gradatim::trainer {
namespace {

using Clock = std::chrono::steady_clock;

// Without train.save_every.
constexpr std::chrono::minutes kTimeBetweenCheckpoints(15);

}  // namespace

Trainer::Trainer(const Settings& settings, Job job, Note note)
    : job_(std::move(job)), note_(std::move(note)), folder_(settings.output) {
  job_.together("making the run's folder", [&] {
    if (job_.is_first()) folder_.claim(settings.train.resume);
  });
  job_.together("reading the model and the data", [&] {
    if (!is_directory(folder_.path()))
      fail("cannot see {}; set output to a folder that all hosts share", folder_.path().string());
    run_ = std::make_unique<Run>(settings, job_, folder_, note_);
    base_name_ = run_->source.lasting_base_name();
    if (job_.is_first() && run_->step) log_.emplace(folder_.metrics(), steps_done());
  });
  // Each rank has read the files for itself, and under zero3 no step would compare their parts.
  job_.agree(
      "comparing their weights", hash_bytes(run_->state.weights_hash),
      "they read different ones. Give every host the same files of the model, and start again");
}

Trainer::Outcome Trainer::train(const std::function<void(const Metrics&)>& on_step) {
  const os::StopRequest stop;
  saved_at_ = Clock::now();
  if (steps_done() == 0 && run_->eval_data) log({.eval_loss = evaluate()});
  const std::int64_t first_step = steps_done() + 1;
  while (steps_done() < steps()) {
    Metrics metrics = take_step();
    // The state has moved to the card, so the heap that held it can go back to the system.
    if (run_->gpu && metrics.step == first_step) os::trim_heap();
    on_step(metrics);
    if (is_evaluation_due()) metrics.eval_loss = evaluate();
    log(metrics);
    count_skips(metrics);

    const auto signal = static_cast<int>(job_.greatest(os::StopRequest::signal()));
    const bool stops = signal != 0 && steps_done() < steps();
    if (is_checkpoint_due() || stops) save_checkpoint();
    if (stops) return {folder_.checkpoint(steps_done()), signal};
  }
  const RunSummary last = summary();
  save_model();
  save_report(last);
  return {folder_.model()};
}

// ---- Steps

Metrics Trainer::take_step() {
  const auto start = Clock::now();
  RunState& state = run_->state;
  Metrics metrics{.lr = learning_rate(run_->settings.optimizer, state.step, steps())};
  metrics.step = ++state.step;
  // An epoch's last step may have fewer micro-batches.
  std::vector<data::Batch> batches;
  do {
    metrics.tokens += batches.emplace_back(run_->data.next(state.position)).token_count;
  } while (std::ssize(batches) < run_->settings.train.accumulate && state.position.sequence > 0);

  const TrainingStep::Result result = run_->step->run(batches, metrics.lr);
  if (!result.is_finite() && !run_->step->is_guarded()) {
    fail("step {} is not finite: the loss is {} and the gradient norm {}; no model was saved; {}",
         state.step, result.loss, result.grad_norm,
         state.step == 1 ? "check the model's weights" : "try a lower optimizer.lr");
  }
  metrics.loss = result.loss;
  metrics.grad_norm = result.grad_norm;
  metrics.skipped = !result.is_finite();
  metrics.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return metrics;
}

void Trainer::count_skips(const Metrics& metrics) {
  RunState& state = run_->state;
  state.skipped += metrics.skipped ? 1 : 0;
  state.skipped_in_a_row = metrics.skipped ? state.skipped_in_a_row + 1 : 0;
  if (metrics.skipped)
    note_(fmt::format("Skipped step {}: its loss or gradient is not finite", state.step));

  const bool is_stuck = state.skipped_in_a_row > run_->settings.train.max_skips;
  const bool mostly_skipped = state.step == steps() && 2 * state.skipped > steps();
  if (!is_stuck && !mostly_skipped) return;
  save_report(summary());
  // `together` reports the error once, not on every rank.
  job_.together("giving up", [&] {
    fail("{}; no model was saved; {}",
         is_stuck
             ? fmt::format("{} steps in a row were not finite, which is more than train.max_skips",
                           state.skipped_in_a_row)
             : fmt::format("{} of the {} steps were not finite", state.skipped, steps()),
         state.skipped == state.step ? "check the model's weights" : "try a lower optimizer.lr");
  });
}

bool Trainer::is_evaluation_due() const {
  if (!run_->eval_data) return false;
  const std::optional<std::int64_t> every = run_->settings.train.eval_every;
  return steps_done() == steps() ||
         (every ? steps_done() % *every == 0 : run_->state.position.sequence == 0);
}

double Trainer::evaluate() {
  data::Dataset& data = run_->eval_data.value();
  double sum = 0;
  for (data::Position position; position.epoch == 0;)
    sum += run_->step->evaluate(data.next(position));
  const double loss = sum / static_cast<double>(data.summary().targets);
  note_(fmt::format("Evaluation {}: loss {:.4f}, perplexity {:.4g}",
                    steps_done() == 0 ? "before training" : fmt::format("at step {}", steps_done()),
                    loss, std::exp(loss)));
  return loss;
}

void Trainer::log(const Metrics& metrics) {
  job_.together("writing the metrics", [&] {
    if (log_) log_->add(metrics);
  });
}

// ---- Saving

bool Trainer::is_checkpoint_due() const {
  const std::optional<std::int64_t> every = run_->settings.train.save_every;
  if (every) return *every > 0 && (steps_done() % *every == 0 || steps_done() == steps());
  // A run that has saved a checkpoint also saves one at its end, so that it can be extended.
  const bool is_due = steps_done() == steps() ? !folder_.checkpoints().empty()
                                              : Clock::now() - saved_at_ >= kTimeBetweenCheckpoints;
  return job_.greatest(is_due ? 1 : 0) > 0;
}

// The weights that are trained, as a model or as an adapter.
hub::ModelFiles Trainer::trained_files() {
  nn::CausalLM& model = run_->learner.model();
  const std::optional<nn::LoraOptions>& lora = run_->learner.lora();
  return lora ? hub::adapter_files(model, {base_name_, *lora}, run_->companions)
              : hub::model_files(model, run_->companions);
}

void Trainer::save_checkpoint() {
  run_->step->fetch_state();
  // With the config and tokenizer files, a checkpoint is enough to build a model folder.
  CheckpointOptions contents{.keep_frozen = false, .files = trained_files().companions};
  contents.files[kRunStateFile] = to_json(run_->state);
  job_.together("writing the metrics", [&] {
    if (log_) log_->sync();
  });
  run_->learner.lasting_state(job_.options())
      .save_checkpoint(folder_.checkpoint(steps_done()), contents);
  job_.together("removing old checkpoints", [&] {
    if (job_.is_first()) folder_.keep_latest_checkpoints(run_->settings.train.keep_checkpoints);
  });
  save_report(summary());
  saved_at_ = Clock::now();
}

RunSummary Trainer::summary() const {
  const Settings& settings = run_->settings;
  const TrainingStep& step = *run_->step;
  return {fmt::format("{} on {}", settings.model.name.string(), settings.data.train.string()),
          log_ ? log_->history() : History(),
          step.report(),
          step.profile(),
          run_->state.settings,
          step.xla_devices(),
          run_->gpu ? run_->gpu->name : ""};
}

void Trainer::save_report(const RunSummary& summary) {
  profile_ = summary.profile;
  if (!job_.is_first()) return;
  try {
    write_report(folder_.report(), summary);
    if (run_->settings.profile && profile_) profile_->save(folder_.trace());
  } catch (const Error& error) {
    // Failing to write the report must not end the run.
    note_(fmt::format("Warning: {}", error.what()));
  }
}

void Trainer::save_model() {
  run_->step->fetch_state();
  // Free the step's working memory first, so that saving stays within the budget.
  run_->step.reset();
  const hub::ModelFiles files =
      run_->settings.lora.merge
          ? hub::merged_files(std::move(run_->learner.model()), run_->companions)
          : trained_files();
  job_.together("saving the model", [&] {
    if (job_.is_first()) {
      write_file(folder_.final_state(), [&](std::ostream& out) { out << to_json(run_->state); });
      return hub::save_folder(folder_.model(), files);
    }
    if (run_->settings.model.sharding != Sharding::zero3) return;
    // Each tensor is gathered as the first rank comes to it, and then dropped.
    for (const std::size_t index : safetensors::storage_order(files.tensors)) {
      std::vector<std::byte> bytes(files.tensors[index].size_in_bytes());
      files.source(index, bytes);
    }
  });
}

}  // namespace gradatim::trainer
