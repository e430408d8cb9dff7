#include "trainer/loop/evaluation.h"

#include <fmt/format.h>

#include "trainer/loop/gpu_memory.h"

namespace gradatim::trainer {
namespace {

// A run's YAML file serves too, whose adapters, sharding and the like are no part of the model.
Settings for_evaluation(const Settings& given) {
  Settings::Data data = given.data;
  if (!data.eval.empty()) data.eval_fraction.reset();
  return {.model = {.name = given.model.name, .quantize = given.model.quantize},
          .data = data,
          .train = {.batch = given.train.batch,
                    .seed = given.train.seed,
                    .memory_budget = given.train.memory_budget,
                    .threads = given.train.threads,
                    .precision = given.train.precision},
          .output = given.output,
          .device = given.device};
}

}  // namespace

Evaluation evaluate(TrainingStep& step, data::Dataset& data) {
  double loss = 0;
  double hits = 0;
  for (data::Position position; position.epoch == 0;) {
    const Score sums = step.evaluate(data.next(position));
    loss += sums.loss.item<double>();
    hits += sums.hits.item<double>();
  }
  const auto targets = static_cast<double>(data.summary().targets);
  return {.loss = loss / targets, .token_accuracy = hits / targets};
}

ModelEvaluation evaluate_model(const Settings& given, const Note& note) {
  const Job job;
  const Settings settings = checked_settings(for_evaluation(given), job);
  const Device device = settings.device.native;
  const std::int64_t memory =
      settings.device.is_gpu() ? device_info(device).total_bytes : job.memory();
  const hub::ModelSource source(settings.model.name.string());
  RunData files(settings, source);
  Learner learner(files.with_length(settings), source, job, Learner::Purpose::evaluation);
  data::Dataset data = files.has_eval() ? files.read_eval(learner) : files.read_train(learner);
  for (const std::string& text : files.notes()) note(text);
  if (settings.data.eval_fraction > 0.0) {
    note(
        fmt::format("This is the part that train.seed={} holds out; a run with another seed "
                    "trained on some of it",
                    settings.train.seed));
  }
  note("Evaluation data: " + describe(data.summary()));

  learner.adopt_stored_dtypes(source);
  TrainingStep step(settings, learner, job, {.eval = data.shapes()}, data.bytes());
  const auto prepare = [&] {
    if (!settings.device.is_xla) step.prepare(memory);
  };
  // First, so that a step that cannot fit is refused before any weights are fetched.
  prepare();
  if (settings.device.is_gpu()) check_free_gpu_memory(device, step);
  if (!learner.load_weights(source, job, prepare))
    note("Using random weights, since the folder has none");
  if (settings.device.is_xla) step.move_to_xla(std::filesystem::temp_directory_path());
  return {evaluate(step, data), data.summary()};
}

}  // namespace gradatim::trainer
