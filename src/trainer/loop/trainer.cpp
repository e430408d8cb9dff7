#include "trainer/loop/trainer.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "trainer/loop/evaluation.h"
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
    if (!job_.is_first() || is_finished()) return;
    if (run_->keeps_best())
      best_.emplace(folder_, run_->state.evaluations.data_hash, /*goes_on=*/steps_done() > 0);
    samples_.emplace(*run_, job_, note_);
    log_.emplace(folder_.metrics(), steps_done());
    events_.emplace(folder_.tensorboard(), steps_done());
  });
  // Each rank has read the files for itself, and under zero3 no step would compare their parts.
  job_.agree(
      "comparing their weights", hash_bytes(run_->state.weights_hash),
      "they read different ones. Give every host the same files of the model, and start again");
}

Trainer::Outcome Trainer::train(const std::function<void(const Metrics&)>& on_step) {
  if (steps_done() == 0) measure_before_training();
  const os::StopRequest stop;
  saved_at_ = Clock::now();
  const std::int64_t first_step = steps_done() + 1;
  while (!run_->is_over()) {
    Metrics metrics = take_step();
    // The state has moved to the card, so the heap that held it can go back to the system.
    if (run_->gpu && metrics.step == first_step) os::trim_heap();
    on_step(metrics);
    if (is_evaluation_due()) weigh(evaluate(metrics));
    log(metrics);
    count_skips(metrics);

    const auto signal = static_cast<int>(job_.greatest(os::StopRequest::signal()));
    const bool stops = signal != 0 && !run_->is_over();
    if (is_checkpoint_due() || stops) save_checkpoint();
    if (stops) return {folder_.checkpoint(steps_done()), signal};
  }
  finish();
  return {folder_.model()};
}

void Trainer::measure_before_training() {
  sample(&Samples::answer_before);
  if (!run_->eval_data) return;
  Metrics metrics;
  weigh(evaluate(metrics));
  log(metrics);
}

void Trainer::finish() {
  if (steps_done() < steps()) {
    note_(fmt::format("Stopped early at step {} of {}: no new best within train.patience={}",
                      steps_done(), steps(), run_->settings.train.patience.value()));
  }
  RunSummary last = summary();
  run_->step->fetch_state();
  // Free the step's working memory first, so that what follows stays within the budget.
  run_->step.reset();
  // The model is made safe first, unless saving uses it up.
  const bool merges = run_->settings.lora.merge;
  if (merges) sample(&Samples::answer_after);
  save_model();
  if (!merges) sample(&Samples::answer_after);
  if (samples_) last.samples = samples_->list();
  save_report(last);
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
  const bool mostly_skipped = run_->is_over() && 2 * state.skipped > state.step;
  if (!is_stuck && !mostly_skipped) return;
  save_report(summary());
  // `together` reports the error once, not on every rank.
  job_.together("giving up", [&] {
    fail("{}; no model was saved{}; {}",
         is_stuck
             ? fmt::format("{} steps in a row were not finite, which is more than train.max_skips",
                           state.skipped_in_a_row)
             : fmt::format("{} of the {} steps were not finite", state.skipped, state.step),
         best_ && best_->kept() ? ", but the best is in " + folder_.best().string() : "",
         state.skipped == state.step ? "check the model's weights" : "try a lower optimizer.lr");
  });
}

// ---- Measuring

bool Trainer::is_evaluation_due() const {
  if (!run_->eval_data) return false;
  const std::optional<std::int64_t> every = run_->settings.train.eval_every;
  return steps_done() == steps() ||
         (every ? steps_done() % *every == 0 : run_->state.position.sequence == 0);
}

Evaluation Trainer::evaluate(Metrics& metrics) {
  Evaluation evaluation = trainer::evaluate(*run_->step, run_->eval_data.value());
  evaluation.step = metrics.step;
  metrics.eval_loss = evaluation.loss;
  metrics.eval_token_accuracy = evaluation.token_accuracy;
  note_(fmt::format("Evaluation {}: {}",
                    metrics.step == 0 ? "before training" : fmt::format("at step {}", metrics.step),
                    describe(evaluation)));
  return evaluation;
}

// Records it, and keeps the model if it is the best.
void Trainer::weigh(const Evaluation& evaluation) {
  const bool is_best = run_->state.evaluations.add(evaluation);
  if (job_.greatest(is_best && best_ && best_->is_beaten_by(evaluation) ? 1 : 0) == 0) return;
  run_->step->fetch_state();
  const hub::ModelFiles files = trained_files();
  save_weights(files, [&] {
    if (const auto aside = best_->replace(files, evaluation))
      note_("Moved the earlier best model, which cannot be compared, to " + aside->string());
  });
}

void Trainer::sample(void (Samples::*answer)()) {
  job_.together("answering the sample prompts", [&] {
    try {
      if (samples_) (*samples_.*answer)();
    } catch (const Error& error) {
      // Like the rest of the report, they must not end the run.
      note_(fmt::format("Warning: no sample answers were made: {}", error.what()));
    }
    os::trim_heap();
  });
}

Findings Trainer::findings() const {
  return Findings::of(run_->state.evaluations, best_ ? best_->kept() : std::nullopt,
                      folder_.best());
}

void Trainer::log(const Metrics& metrics) {
  job_.together("writing the metrics", [&] {
    if (log_) log_->add(metrics);
    if (events_) events_->add(metrics);
  });
}

// ---- Saving

bool Trainer::is_checkpoint_due() const {
  const std::optional<std::int64_t> every = run_->settings.train.save_every;
  if (every) return *every > 0 && (steps_done() % *every == 0 || run_->is_over());
  // A run that has saved a checkpoint also saves one at its end, so that it can be extended.
  const bool is_due = run_->is_over() ? !folder_.checkpoints().empty()
                                      : Clock::now() - saved_at_ >= kTimeBetweenCheckpoints;
  return job_.greatest(is_due ? 1 : 0) > 0;
}

// The weights that are trained, as a model or as an adapter.
hub::ModelFiles Trainer::trained_files() {
  nn::CausalLM& model = run_->learner.model();
  const std::optional<nn::LoraOptions>& lora = run_->learner.lora();
  return lora ? hub::adapter_files(model,
                                   {base_name_, *lora, run_->learner.config().loads_with_tower},
                                   run_->companions)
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
  std::string training_data = describe(run_->data.summary());
  for (const std::string& note : run_->files.notes()) training_data += "\n" + note;
  return {fmt::format("{} on {}", settings.model.name.string(), settings.data.train.string()),
          log_ ? log_->history() : History(),
          step.report(),
          step.profile(),
          run_->state.settings,
          step.xla_devices(),
          run_->gpu ? run_->gpu->name : "",
          findings(),
          training_data,
          run_->eval_data ? describe(run_->eval_data->summary()) : "",
          samples_ ? samples_->list() : std::vector<Sample>(),
          samples_ ? samples_->note() : ""};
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

// The first rank calls `write`, which reads the tensors of `files`.
void Trainer::save_weights(const hub::ModelFiles& files, const std::function<void()>& write) const {
  job_.together("saving the model", [&] {
    if (job_.is_first()) return write();
    if (run_->settings.model.sharding != Sharding::zero3) return;
    // Each tensor is gathered as the first rank comes to it, and then dropped.
    for (const std::size_t index : safetensors::storage_order(files.tensors)) {
      std::vector<std::byte> bytes(files.tensors[index].size_in_bytes());
      files.source(index, bytes);
    }
  });
}

void Trainer::save_model() {
  const hub::ModelFiles files =
      run_->settings.lora.merge
          ? hub::merged_files(std::move(run_->learner.model()), run_->companions)
          : trained_files();
  save_weights(files, [&] {
    write_file(folder_.final_state(), [&](std::ostream& out) { out << to_json(run_->state); });
    hub::save_folder(folder_.model(), files);
  });
}

}  // namespace gradatim::trainer
