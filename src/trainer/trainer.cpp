#include "trainer/trainer.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "trainer/lora.h"
#include "trainer/schedule.h"

namespace gradatim::trainer {
namespace {

namespace fs = std::filesystem;

Dataset read_dataset(const fs::path& path, const hub::Repository& repository,
                     const TrainingStep& step) {
  Encoder encoder(repository);
  Dataset dataset(path, encoder, step.batching());
  dataset.check_vocabulary(step.config().vocab_size());
  return dataset;
}

}  // namespace

Trainer::Trainer(const Settings& settings, const std::function<void(const std::string&)>& note)
    : settings_(settings),
      folder_(settings.output),
      source_(settings.model.name.string()),
      step_(settings, source_),
      dataset_(read_dataset(settings.data.train, source_.for_text(), step_)),
      companions_(source_.companions()),
      steps_(settings.train.steps.value_or(settings.train.epochs * dataset_.steps_per_epoch())) {
  if (settings.optimizer.warmup >= steps_) {
    note(fmt::format("The run ends before its warm-up does, at step {}", steps_));
  }
  note("Data: " + describe(dataset_.summary()));

  // First, so that a step that cannot fit is refused before the weights take any memory.
  std::optional<std::int64_t> budget = step_.prepare(dataset_.bytes());
  const std::optional<hub::Weights> weights = hub::Weights::find(source_.base());
  if (step_.lora()) {
    if (!source_.load_frozen(step_.model(), weights)) budget = step_.prepare(dataset_.bytes());
  } else if (weights) {
    hub::load_weights(step_.model(), *weights);
  }
  if (budget) {
    note(fmt::format(
        "The fastest plan does not fit this machine's memory; using train.memory_budget={}MiB",
        *budget / 1_MiB));
  }
  os::trim_heap();
  note(fmt::format("Model: {}, {} parameters{}", source_.base().name(), step_.parameter_count(),
                   weights ? "" : ", from random weights since the folder has none"));
  if (step_.lora()) note(describe_adapters(step_.model(), *step_.lora()));

  const Report report = step_.report();
  note(fmt::format("Compiled in {:.1f} s; training needs {} MiB, on {} threads",
                   report.compile_seconds,
                   ceil_div(report.peak_bytes() + step_.overhead_bytes(), 1_MiB), report.threads));
  if (fs::exists(folder_.metrics_path())) {
    note(
        fmt::format("Replacing {}, of a run that saved no model", folder_.metrics_path().string()));
  }
}

fs::path Trainer::run(const std::function<void(const Metrics&)>& on_step) {
  for (std::int64_t done = 0; done < steps_; ++done) {
    const auto start = std::chrono::steady_clock::now();
    const Batch batch = dataset_.batch(done);
    const double lr = learning_rate(settings_.optimizer, done, steps_);
    const auto [loss, grad_norm] = step_.run(batch, lr);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (!std::isfinite(loss) || !std::isfinite(grad_norm)) {
      fail("step {} is not finite: the loss is {} and the gradient norm {}; no model was saved; {}",
           done + 1, loss, grad_norm,
           done == 0 ? "check the model's weights" : "try a lower optimizer.lr");
    }
    const Metrics metrics{done + 1, loss, grad_norm, lr, batch.token_count, elapsed.count()};
    folder_.log(metrics);
    on_step(metrics);
  }
  if (settings_.profile) profile_ = step_.profile();
  // Saving takes the place of the step's working memory.
  step_.release();
  if (!step_.lora()) {
    hub::save_model(step_.model(), companions_, folder_.product_path());
  } else if (settings_.lora.merge) {
    hub::save_merged(std::move(step_.model()), companions_, folder_.product_path());
  } else {
    hub::save_adapter(step_.model(), {source_.lasting_base_name(), *step_.lora()}, companions_,
                      folder_.product_path());
  }
  if (settings_.profile) profile().save(trace_path());
  return folder_.product_path();
}

}  // namespace gradatim::trainer
