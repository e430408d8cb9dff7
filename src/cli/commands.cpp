#include "cli/commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gradatim/tokenizer.h>

#include <iostream>
#include <iterator>

#include "base/error.h"
#include "base/files.h"
#include "hub/text_file.h"
#include "trainer/checkpoint/consolidate.h"
#include "trainer/checkpoint/run_folder.h"
#include "trainer/loop/run_data.h"
#include "trainer/xla/xla_runner.h"

namespace gradatim::cli {

void require_model(const trainer::Settings& settings) {
  if (settings.model.name.empty()) {
    fail("no model was given; add model.name=FOLDER, or a name such as distilbert/distilgpt2");
  }
}

void hint_at_unused_gpu(const trainer::Settings& settings) {
  // Looking for a GPU loads its driver, for which a memory budget has no room.
  if (!settings.device.is_default || settings.train.memory_budget ||
      settings.model.sharding != Sharding::none)
    return;
  if (count_gpus() > 0) std::cerr << "This machine has an NVIDIA GPU; add device=cuda to use it\n";
}

trainer::Settings with_data_defaults(trainer::Settings settings, const hub::ModelSource& source) {
  // With a length, a plan needs no data, which may then lie on another machine.
  std::error_code no_such_file;
  if (settings.data.train.empty() ||
      (settings.data.length && !is_directory(settings.data.train, no_such_file)))
    return settings;
  trainer::RunData files(settings, source);
  if (files.has_eval() && settings.data.eval.empty()) settings.data.eval = settings.data.train;
  settings = files.with_length(settings);
  for (const std::string& note : files.notes()) std::cerr << note << '\n';
  return settings;
}

void export_step(const trainer::Settings& settings) {
  require_model(settings);
  const std::filesystem::path path = settings.output / "step.gstep";
  refuse_to_replace(path);
  const trainer::OutputFolder folder(settings.output);
  const hub::ModelSource source(settings.model.name.string());
  trainer::Learner learner(with_data_defaults(settings, source), source,
                           trainer::Job::predicted(settings));
  if (settings.train.steps || settings.optimizer.warmup > 0) {
    std::cerr
        << "A step file holds no schedule; the program that loads it may write optimizer.lr\n";
  }

  if (!learner.load_weights(source, {}))
    std::cerr << "Starting from random weights, since the folder has none\n";
  const std::int64_t budget =
      settings.train.memory_budget ? settings.train.memory_budget->count : 0;
  ExportedStep step =
      learner.step_to_export({.memory_budget = budget, .precision = precision_of(settings)});
  try {
    if (settings.device.is_xla) trainer::write_stablehlo(step, settings.output);
    step.save(path);
  } catch (const Error& error) {
    throw std::runtime_error(error.what());
  }
  std::cout << "Saved the step in " << path.string() << '\n';
}

void consolidate(const std::filesystem::path& checkpoint, const std::filesystem::path& folder) {
  const std::filesystem::path chosen = trainer::find_checkpoint(checkpoint);
  trainer::consolidate(chosen, folder);
  std::cout << fmt::format("Saved the model of {} in {}\n", chosen.string(), folder.string());
}

void tokenize(const trainer::Settings& settings) {
  require_model(settings);
  const hub::ModelSource source(settings.model.name.string());
  const hub::Tokenizer tokenizer(source.for_text());
  // Line ends stay as they are, since the tokenizer has ids for both kinds.
  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  const std::string text =
      hub::Converter("standard input", hub::LineEnds::keep).convert(bytes, /*is_last=*/true);
  std::cout << fmt::format("{}\n", tokenizer.encode(text));
}

}  // namespace gradatim::cli
