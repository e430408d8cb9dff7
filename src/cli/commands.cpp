#include "cli/commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <iterator>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/progress.h"
#include "hub/text_file.h"
#include "trainer/trainer.h"

namespace gradatim::cli {
namespace {

void require_model(const trainer::Settings& settings) {
  if (settings.model.name.empty()) {
    fail("no model was given; add model.name=FOLDER, or a name such as distilbert/distilgpt2");
  }
}

nlohmann::ordered_json to_json(const trainer::TrainingStep& step) {
  const Report report = step.report();
  auto breaks = nlohmann::ordered_json::array();
  for (const auto& [reason, scope, file, line, count] : report.breaks) {
    breaks.push_back(
        {{"reason", reason}, {"scope", scope}, {"file", file}, {"line", line}, {"count", count}});
  }
  return {
      {"version", 1},
      {"parameters", step.parameter_count()},
      {"batch", step.batching().rows},
      {"length", step.batching().length},
      {"target", report.target},
      {"threads", report.threads},
      {"compile_seconds", report.compile_seconds},
      {"recorded_ops", report.recorded_ops},
      {"calls", report.calls},
      {"kernel_calls", report.kernel_calls},
      {"matmul_calls", report.matmul_calls},
      {"kernels", report.kernels},
      {"kernels_compiled", report.kernels_compiled},
      {"input_bytes", report.input_bytes},
      {"output_bytes", report.output_bytes},
      {"arena_bytes", report.arena_bytes},
      {"scratch_bytes", report.scratch_bytes},
      {"peak_bytes", report.peak_bytes()},
      {"breaks", breaks},
  };
}

}  // namespace

void train(const trainer::Settings& settings) {
  require_model(settings);
  if (settings.data.train.empty()) fail("no text was given; add data.train=FILE");
  trainer::Trainer trainer(settings, [](const std::string& note) { std::cerr << note << '\n'; });

  std::filesystem::path saved;
  try {
    Progress progress(trainer.steps());
    saved = trainer.run([&](const trainer::Metrics& metrics) { progress.update(metrics); });
  } catch (const Error& error) {
    // The input has been accepted by now, so this is a run that failed.
    throw std::runtime_error(error.what());
  }
  if (settings.profile) {
    std::cout << trainer.profile() << "Saved the trace in " << trainer.trace_path().string()
              << '\n';
  }
  std::cout << "Saved the model in " << saved.string() << '\n';
}

void explain(const trainer::Settings& settings, const ExplainOptions& options) {
  require_model(settings);
  trainer::TrainingStep step(settings, hub::Repository(settings.model.name.string()));
  step.prepare();
  if (!options.ir_stage.empty()) {
    std::cout << step.ir(options.ir_stage);
  } else if (options.json) {
    std::cout << to_json(step).dump(2) << '\n';
  } else {
    std::cout << fmt::format("{}: {} parameters, a batch of {} x {} tokens\n",
                             settings.model.name.string(), step.parameter_count(),
                             step.batching().rows, step.batching().length)
              << step.report();
  }
}

void tokenize(const trainer::Settings& settings) {
  require_model(settings);
  const hub::Repository repository(settings.model.name.string());
  const hub::Tokenizer tokenizer(repository.get("tokenizer.json"));
  // Line ends stay as they are, since the tokenizer has ids for both kinds.
  std::string text(std::istreambuf_iterator<char>(std::cin), {});
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  hub::check_utf8(text, "standard input");
  std::cout << fmt::format("{}\n", tokenizer.encode(text));
}

}  // namespace gradatim::cli
