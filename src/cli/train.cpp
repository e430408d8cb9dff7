#include "cli/train.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "base/error.h"
#include "base/shell.h"
#include "cli/commands.h"
#include "cli/launcher.h"
#include "cli/progress.h"
#include "trainer/loop/trainer.h"

namespace gradatim::cli {
namespace {

// As a shell reports a program that a signal ended.
constexpr int kStoppedBySignal = 128;

std::string lora_command(const trainer::Settings& settings,
                         const std::vector<std::string>& arguments) {
  std::string command = "gradatim train";
  for (const std::string& argument : arguments) command += " " + for_shell(argument);
  // Adapters start at zero, and need a higher learning rate than the default.
  const bool has_default_rate = settings.optimizer.lr == trainer::Settings().optimizer.lr;
  return command + " lora.rank=8" + (has_default_rate ? " optimizer.lr=2e-4" : "");
}

void show_sequence(const trainer::Settings& settings, std::int64_t number) {
  const hub::ModelSource source(settings.model.name.string());
  trainer::RunData files(settings, source);
  const trainer::Learner learner(files.with_length(settings), source, {});
  const data::Dataset data = files.read_train(learner);
  for (const std::string& note : files.notes()) std::cerr << note << '\n';
  std::cerr << "Data: " << describe(data.summary()) << '\n';
  if (number > data.sequences())
    fail("data.show is {}, but the data makes {} sequences", number, data.sequences());
  std::cout << data::format_sequence(data.sequence(number - 1), hub::Tokenizer(source.for_text()));
}

// On stderr, since a script may take the last line of stdout for the model's folder.
void advise(const trainer::Trainer& trainer, const trainer::Settings& settings,
            Progress& progress) {
  const trainer::Findings findings = trainer.findings();
  for (const std::string& warning : findings.warnings) progress.note(warning);
  const trainer::RunFolder& folder = trainer.folder();
  if (is_regular_file(folder.report()))
    progress.note("The report is in " + folder.report().string());
  const std::filesystem::path model = findings.better_model.value_or(folder.model());
  progress.note(fmt::format(
      "To try the model: gradatim generate {}{}", for_shell("model.name=" + model.string()),
      settings.device.is_gpu() ? " device=" + to_string(settings.device.native) : ""));
}

int train_on(const trainer::Job& job, const trainer::Settings& settings) {
  Progress progress(/*is_shown=*/job.is_first());
  trainer::Trainer trainer(settings, job, [&](const std::string& text) { progress.note(text); });
  if (trainer.is_finished()) {
    if (job.is_first())
      std::cout << fmt::format("The run has already taken its {} steps; its model is in {}\n",
                               trainer.steps_done(), trainer.folder().model().string());
    return 0;
  }
  progress.start(trainer.steps_done(), trainer.steps());
  trainer::Trainer::Outcome outcome;
  try {
    outcome = trainer.train([&](const trainer::Metrics& metrics) { progress.update(metrics); });
  } catch (const distributed::SharedError& error) {
    if (!job.is_first()) return kFailed;
    throw std::runtime_error(error.what());
  } catch (const Error& error) {
    // The input has been accepted by now, so this is a run that failed.
    throw std::runtime_error(error.what());
  }
  progress.end_line();
  if (!job.is_first()) return outcome.signal != 0 ? kStoppedBySignal + outcome.signal : 0;

  if (const std::optional<Profile>& profile = trainer.profile(); profile && settings.profile)
    std::cout << *profile << "Saved the trace in " << trainer.folder().trace().string() << '\n';
  if (outcome.signal == 0) {
    std::cout << "Saved the model in " << outcome.saved.string() << '\n' << std::flush;
    advise(trainer, settings, progress);
    return 0;
  }
  std::cout << fmt::format("Saved the run in {}; add train.resume=true to go on with it\n",
                           outcome.saved.string());
  return kStoppedBySignal + outcome.signal;
}

}  // namespace

int train(const trainer::Settings& settings, const std::vector<std::string>& arguments) {
  require_model(settings);
  if (settings.data.train.empty()) fail("no data was given; add data.train=FILE");
  if (settings.data.show) {
    show_sequence(settings, *settings.data.show);
    return 0;
  }
  if (must_launch_ranks(settings)) return launch_ranks(settings, arguments);
  hint_at_unused_gpu(settings);
  const trainer::Job job = trainer::Job::start(settings);
  try {
    return train_on(job, settings);
  } catch (const trainer::NeedsLora& error) {
    fail("{}, and LoRA far less: {}", error.what(), lora_command(settings, arguments));
  } catch (const distributed::SharedError&) {
    // Only the first rank reports the error.
    if (job.is_first()) throw;
    return kBadInput;
  }
}

}  // namespace gradatim::cli
