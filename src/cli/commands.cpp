#include "cli/commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <iostream>
#include <iterator>

#include "base/error.h"
#include "base/shape.h"
#include "base/units.h"
#include "cli/progress.h"
#include "hub/text_file.h"
#include "ir/origin.h"
#include "trainer/trainer.h"

namespace gradatim::cli {
namespace {

// As train.memory_budget takes it.
std::int64_t budget_mib(const trainer::TrainingStep& step, std::int64_t peak_bytes) {
  return ceil_div(peak_bytes + step.overhead_bytes(), 1_MiB);
}

nlohmann::ordered_json to_json(const std::vector<Activation>& values) {
  auto list = nlohmann::ordered_json::array();
  for (const auto& [op, scope, file, line, bytes] : values) {
    list.push_back({{"op", op}, {"scope", scope}, {"bytes", bytes}});
  }
  return list;
}

void print_budgets(const trainer::TrainingStep& step) {
  fmt::println("process   {} MiB at the peak, with {} beside the step, and not counting the text\n",
               budget_mib(step, step.report().peak_bytes()), in_units(step.overhead_bytes()));
  fmt::println("{:>19}  {:>14}", "train.memory_budget", "predicted step");
  const std::vector<Tradeoff> rows = step.tradeoffs();
  for (const auto& [peak_bytes, seconds] : rows) {
    fmt::println("{:>16}MiB  {:>12.3g} s  {:+.0f}%", budget_mib(step, peak_bytes), seconds,
                 100 * (seconds / rows.front().predicted_seconds - 1));
  }
}

nlohmann::ordered_json to_json(const trainer::TrainingStep& step) {
  const Report report = step.report();
  auto breaks = nlohmann::ordered_json::array();
  for (const auto& [reason, scope, file, line, count] : report.breaks) {
    breaks.push_back(
        {{"reason", reason}, {"scope", scope}, {"file", file}, {"line", line}, {"count", count}});
  }
  auto live = nlohmann::ordered_json::object();
  for (const auto& [phase, bytes] : report.live_bytes)
    live[std::string(ir::to_string(phase))] = bytes;
  auto budgets = nlohmann::ordered_json::array();
  for (const auto& [peak_bytes, seconds] : step.tradeoffs()) {
    budgets.push_back(
        {{"budget_mib", budget_mib(step, peak_bytes)}, {"predicted_seconds", seconds}});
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
      {"process_bytes", report.peak_bytes() + step.overhead_bytes()},
      {"live_bytes", live},
      {"planning_seconds", report.planning_seconds},
      {"budgets", budgets},
      {"saved", to_json(report.saved)},
      {"recomputed", to_json(report.recomputed)},
      {"breaks", breaks},
  };
}

}  // namespace

void require_model(const trainer::Settings& settings) {
  if (settings.model.name.empty()) {
    fail("no model was given; add model.name=FOLDER, or a name such as distilbert/distilgpt2");
  }
}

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
  trainer::TrainingStep step(settings, hub::ModelSource(settings.model.name.string()));
  // The plan is that of the settings alone, whether or not this machine could run it.
  step.prepare(/*data_bytes=*/0, /*machine_bytes=*/INT64_MAX);
  if (!options.ir_stage.empty()) {
    std::cout << step.ir(options.ir_stage);
  } else if (options.json) {
    std::cout << to_json(step).dump(2) << '\n';
  } else {
    std::cout << fmt::format("{}: {} parameters, a batch of {} x {} tokens\n",
                             settings.model.name.string(), step.parameter_count(),
                             step.batching().rows, step.batching().length)
              << step.report() << std::flush;
    print_budgets(step);
  }
}

void export_step(const trainer::Settings& settings) {
  require_model(settings);
  const trainer::RunFolder folder(settings.output, "step.gstep");
  const hub::ModelSource source(settings.model.name.string());
  trainer::TrainingStep step(settings, source);
  if (settings.train.memory_budget) {
    std::cerr << "A step file holds no memory budget; give one to the program that loads it\n";
  }

  if (settings.train.steps || settings.optimizer.warmup > 0) {
    std::cerr
        << "A step file holds no schedule; the program that loads it may write optimizer.lr\n";
  }

  const std::optional<hub::Weights> weights = hub::Weights::find(source.base());
  if (!weights) std::cerr << "Starting from random weights, since the folder has none\n";
  if (step.lora()) {
    source.load_frozen(step.model(), weights);
  } else if (weights) {
    hub::load_weights(step.model(), *weights);
  }
  // Only now, since mapping the weights replaces their parameters.
  const ExportedStep exported = step.exported();
  try {
    exported.save(folder.product_path());
  } catch (const Error& error) {
    throw std::runtime_error(error.what());
  }
  std::cout << "Saved the step in " << folder.product_path().string() << '\n';
}

void tokenize(const trainer::Settings& settings) {
  require_model(settings);
  const hub::ModelSource source(settings.model.name.string());
  const hub::Tokenizer tokenizer(source.for_text().get("tokenizer.json"));
  // Line ends stay as they are, since the tokenizer has ids for both kinds.
  std::string text(std::istreambuf_iterator<char>(std::cin), {});
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  hub::check_utf8(text, "standard input");
  std::cout << fmt::format("{}\n", tokenizer.encode(text));
}

}  // namespace gradatim::cli
