#include "cli/explain.h"

#include <fmt/format.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/shape.h"
#include "base/units.h"
#include "cli/commands.h"
#include "ir/origin.h"
#include "trainer/loop/training_step.h"

namespace gradatim::cli {
namespace {

// The card that a step is planned for.
struct Card {
  std::int64_t bytes;
  // Where that size comes from.
  std::string origin;
};

Card card_for(const trainer::Settings& settings) {
  constexpr std::int64_t kAssumedBytes = 80_GiB;
  if (settings.gpu.memory) return {settings.gpu.memory->count, "as gpu.memory says"};
  const std::string device = to_string(settings.device.native);
  try {
    const DeviceInfo card = device_info(settings.device.native);
    return {card.total_bytes, fmt::format("that of {} ({})", device, card.name)};
  } catch (const Error&) {
    return {kAssumedBytes,
            fmt::format("assumed, since {} cannot be used here; gpu.memory sets it", device)};
  }
}

void print_card(const Card& card, std::optional<std::int64_t> chosen_budget,
                const trainer::TrainingStep& step) {
  fmt::println("card      {}, {}", in_units(card.bytes), card.origin);
  if (chosen_budget) {
    fmt::println("budget    {} MiB, nine tenths of the card, since the fastest plan does not fit",
                 *chosen_budget / 1_MiB);
  }
  fmt::println(
      "device    {} MiB at the peak{}, of which an estimated {} is for the context, libraries and "
      "graphs",
      ceil_div(step.process_bytes(), 1_MiB),
      step.process_bytes() > card.bytes ? ", which is more than the card has" : "",
      in_units(step.overhead_bytes()));
}

// As train.memory_budget takes it.
std::int64_t budget_mib(const trainer::TrainingStep& step, std::int64_t peak_bytes) {
  return ceil_div(step.budget_for(peak_bytes), 1_MiB);
}

nlohmann::ordered_json to_json(const std::vector<Activation>& values) {
  auto list = nlohmann::ordered_json::array();
  for (const auto& [op, scope, file, line, bytes] : values) {
    list.push_back({{"op", op}, {"scope", scope}, {"bytes", bytes}});
  }
  return list;
}

void print_totals(const trainer::Settings& settings, const trainer::TrainingStep& step) {
  if (!settings.device.is_gpu()) {
    fmt::println("process   {} MiB at the peak, with {} beside the step, and not counting the text",
                 ceil_div(step.process_bytes(), 1_MiB), in_units(step.overhead_bytes()));
  }
  if (settings.train.accumulate > 1) {
    fmt::println("update    after {} such micro-batches; the table below is for one",
                 settings.train.accumulate);
  }
  if (step.report().ranks == 1) return;
  fmt::println(
      "predicted {:.3g} s and {} sent by each rank for an update, at {:g} Gbit/s and {:g} s a "
      "message",
      step.predicted_seconds(), in_units(step.sent_bytes()),
      settings.cluster.bandwidth.bytes_per_second * 8 / 1e9, settings.cluster.latency);
}

void print_passes(const Report& report) {
  fmt::println("\n{:<26}  {:>9}", "pass", "time");
  for (const auto& [name, seconds] : report.passes) {
    fmt::println("{:<26}  {:>6.1f} ms  {:>3.0f}%", name, 1e3 * seconds,
                 100 * seconds / report.compile_seconds);
  }
}

void print_budgets(trainer::TrainingStep& step) {
  fmt::println("\n{:>19}  {:>14}", "train.memory_budget", "predicted step");
  const std::vector<Tradeoff> rows = step.tradeoffs();
  std::int64_t above = 0;
  for (const auto& [peak_bytes, seconds] : rows) {
    const std::int64_t budget = budget_mib(step, peak_bytes);
    if (std::exchange(above, budget) == budget) continue;
    fmt::println("{:>16}MiB  {:>12.3g} s  {:+.0f}%", budget, seconds,
                 100 * (seconds / rows.front().predicted_seconds - 1));
  }
}

nlohmann::ordered_json to_json(const trainer::Learner& learner, trainer::TrainingStep& step) {
  const Report& report = step.report();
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
  auto passes = nlohmann::ordered_json::array();
  for (const auto& [name, seconds] : report.passes)
    passes.push_back({{"name", name}, {"seconds", seconds}});
  return {
      {"version", 1},
      {"parameters", learner.parameter_count()},
      {"batch", learner.batching().sequences},
      {"length", learner.batching().length},
      {"target", report.target},
      {"precision", to_string(report.precision)},
      {"threads", report.threads},
      {"compile_seconds", report.compile_seconds},
      {"recorded_ops", report.recorded_ops},
      {"calls", report.calls},
      {"kernel_calls", report.kernel_calls},
      {"matmul_calls", report.matmul_calls},
      {"kernels", report.kernels},
      {"kernels_compiled", report.kernels_compiled},
      {"launches", report.launches},
      {"barriers", report.barriers},
      {"serial_share", report.serial_share},
      {"packed_bytes", report.packed_bytes},
      {"kernel_bytes_moved", report.kernel_bytes_moved},
      {"library_bytes_moved", report.library_bytes_moved},
      {"update_bytes_moved", report.update_bytes_moved},
      {"input_bytes", report.input_bytes},
      {"output_bytes", report.output_bytes},
      {"arena_bytes", report.arena_bytes},
      {"scratch_bytes", report.scratch_bytes},
      {"peak_bytes", report.peak_bytes()},
      {"process_bytes", step.process_bytes()},
      {"ranks", report.ranks},
      {"exchanges", report.exchanges},
      {"sent_bytes", step.sent_bytes()},
      {"predicted_seconds", step.predicted_seconds()},
      {"live_bytes", live},
      {"planning_seconds", report.planning_seconds},
      {"passes", passes},
      {"is_plan_cached", report.is_plan_cached},
      {"shared_calls", report.shared_calls},
      {"shared_bodies", report.shared_bodies},
      {"budgets", budgets},
      {"saved", to_json(report.saved)},
      {"recomputed", to_json(report.recomputed)},
      {"breaks", breaks},
  };
}

}  // namespace

void explain(trainer::Settings settings, const ExplainOptions& options) {
  require_model(settings);
  if (settings.device.is_xla && options.ir_stage != "stablehlo")
    fail("XLA makes its own plans, so with device=xla explain needs --ir stablehlo");
  if (options.ir_stage == "ptx" && !settings.device.is_gpu())
    fail("only a GPU's kernels are PTX, so --ir ptx needs device=cuda");
  const trainer::Job job = trainer::Job::predicted(settings);
  std::optional<Card> card;
  if (settings.device.is_gpu()) {
    card = card_for(settings);
    settings.device.native = Device::cuda_for_planning();
  }
  const hub::ModelSource source(settings.model.name.string());
  settings = with_data_defaults(settings, source);
  trainer::Learner learner(settings, source, job);
  trainer::Learner::Needs needs{.train = {learner.batching()},
                                .is_guarded = settings.train.max_skips != 0};
  if (!settings.data.eval.empty() || settings.data.eval_fraction > 0.0) needs.eval = needs.train;
  trainer::TrainingStep step(settings, learner, job, needs);
  // A CPU's plan is that of the settings alone, whether or not this machine could run it.
  std::optional<std::int64_t> chosen_budget;
  if (!settings.device.is_xla) chosen_budget = step.prepare(card ? card->bytes : INT64_MAX);

  if (!options.ir_stage.empty()) {
    std::cout << step.ir(options.ir_stage);
  } else if (options.json) {
    nlohmann::ordered_json json = to_json(learner, step);
    if (card) json["gpu_memory_bytes"] = card->bytes;
    if (chosen_budget) json["chosen_budget_bytes"] = *chosen_budget;
    std::cout << json.dump(2) << '\n';
  } else {
    std::cout << fmt::format("{}: {} parameters, a batch of {} x {} tokens\n",
                             settings.model.name.string(), learner.parameter_count(),
                             learner.batching().sequences, learner.batching().length)
              << step.report() << std::flush;
    if (card) print_card(*card, chosen_budget, step);
    print_totals(settings, step);
    print_budgets(step);
    if (card) fmt::println("These times are for an H100's rates, and leave out launches.");
    print_passes(step.report());
  }
}

}  // namespace gradatim::cli
