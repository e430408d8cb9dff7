#include "compile/plan/executable.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/fork.h"
#include "base/stopwatch.h"
#include "compile/plan/plan_cache.h"
#include "compile/plan/rank_agreement.h"
#include "compile/plan/to_stablehlo.h"
#include "ir/text.h"
#include "lowering/describe.h"
#include "passes/layers/stamp.h"

namespace gradatim::detail {

Executable::Executable(ir::Graph recorded, const ProgramOptions& options)
    : recorded_(std::move(recorded)), options_(options) {
  // LLVM and oneDNN have locks of their own.
  const ForkGuard fork_guard;
  // Folded constants must not depend on the host's rounding mode, nor trip its traps.
  const DefaultFloatMode float_mode;
  Stopwatch stopwatch("other");
  const std::unique_ptr<backends::Backend> backend = backend_of(options_);
  auto [plan, was_cached] = find_or_make_plan(recorded_, options_, *backend, plan_cache());
  report_.planning_seconds = stopwatch.seconds();
  report_.is_plan_cached = was_cached;
  take(std::move(plan), backend->spec());
  load(*backend);
  report_.device = options.device;
  report_.target = backend->spec().name;
  report_.threads = options.threads;
  report_.recorded_ops = static_cast<int>(recorded_.ops().size());
  report_.precision = options.precision;
  report_.has_native_bf16 = backend->has_native_bf16();
  report_.ranks = options.ranks();
  report_.output_bytes = total_bytes(recorded_, recorded_.outputs());
  for (const auto& [stage, seconds] : stopwatch.entries()) {
    report_.passes.push_back({std::string(stage), seconds});
    report_.compile_seconds += seconds;
  }
}

void Executable::take(FinishedPlan plan, const passes::DeviceSpec& device) {
  choice_ = std::move(plan.choice);
  commands_ = std::move(plan.commands.list);
  report_.live_bytes = std::move(plan.commands.live.when_fullest);
  report_.live_bytes_by_task = std::move(plan.commands.live.by_command);
  report_.saved = std::move(plan.saved);
  report_.recomputed = std::move(plan.recomputed);
  report_.input_bytes = plan.input_bytes;
  report_.predicted_seconds = plan.predicted_seconds;
  report_.shared_calls = choice_.shared.calls;
  report_.shared_bodies = choice_.shared.layers;
  report_.exchanges = plan.traffic.exchanges;
  report_.sent_bytes = plan.traffic.sent_bytes;
  // Ranks that round differently would drift apart in whatever each computes for itself.
  Hasher hasher;
  hasher.add(plan.scheduled_hash);
  device.hash_into(hasher);
  hash_ = hasher.finish();
}

void Executable::load(const backends::Backend& backend) {
  backends::Loaded loaded = timed("load tasks", [&] { return backend.load(commands_); });
  program_ = std::move(loaded.program);

  const Stage stage("report");
  const lowering::CommandCounts counts = count_commands(commands_);
  report_.kernel_calls = counts.loop_nests;
  report_.matmul_calls = counts.matmuls;
  report_.calls = counts.all;
  report_.kernels = loaded.kernels;
  report_.kernels_compiled = loaded.kernels_compiled;
  report_.launches = loaded.launches;
  report_.barriers = loaded.barriers;
  report_.serial_share = loaded.serial_share;
  report_.packed_bytes = loaded.packed_bytes;
  const lowering::BytesMoved moved = bytes_moved(commands_);
  report_.update_bytes_moved = moved.updates;
  report_.kernel_bytes_moved = moved.kernels;
  report_.library_bytes_moved = moved.libraries;
  report_.arena_bytes = commands_.arena_bytes;
  report_.scratch_bytes = loaded.scratch_bytes;
}

std::vector<Profile::Event> Executable::events() const {
  std::vector<Profile::Event> events;
  events.reserve(commands_.commands.size());
  for (const lowering::Command& command : commands_.commands) {
    const ir::Origin& origin = command.origin;
    events.push_back({.name = command.name,
                      .scope = std::string(origin.scope),
                      .phase = origin.phase,
                      .file = std::string(origin.file),
                      .line = origin.line,
                      .flops = command.flops,
                      .bytes = bytes_moved(command)});
  }
  return events;
}

// The passes are deterministic, so their graphs are made again rather than kept.
std::string Executable::ir(std::string_view stage) const {
  const DefaultFloatMode float_mode;
  if (stage == "recorded") return ir::print(recorded_);
  if (stage == "optimized") {
    const ir::Graph scheduled = make_plan(recorded_, options_, choice_).scheduled;
    return ir::print(passes::stamp_layers(scheduled, std::identity()));
  }
  if (stage == "fused") return ir::print(make_plan(recorded_, options_, choice_).fused);
  if (stage == "plan") return describe(commands_);
  if (stage == "ptx") {
    const std::unique_ptr<backends::Backend> backend = backend_of(options_);
    const ir::Graph fused = make_plan(recorded_, options_, choice_).fused;
    backends::Commands commands = commands_of(*backend, fused, options_);
    return backend->ptx(commands.list);
  }
  if (stage == "stablehlo") return to_stablehlo(recorded_, options_);
  fail("there is no IR stage '{}'; choose recorded, optimized, fused, plan, ptx or stablehlo",
       stage);
}

std::vector<Tradeoff> Executable::tradeoffs() const {
  const DefaultFloatMode float_mode;
  return tradeoffs_of(recorded_, options_);
}

std::vector<StoragePtr> Executable::allocate_outputs() const {
  std::vector<StoragePtr> outputs;
  outputs.reserve(recorded_.outputs().size());
  for (const ir::Value output : recorded_.outputs()) {
    outputs.push_back(std::make_shared<Storage>(recorded_.type(output).bytes(), memory()));
  }
  return outputs;
}

void Executable::run(const std::vector<StoragePtr>& inputs, const std::vector<StoragePtr>& outputs,
                     const Storage& workspace, std::span<backends::Time> times) const {
  if (options_.communicator) {
    compare_with_other_ranks(hash_, inputs, options_, !has_run_);
    has_run_ = true;
  }
  program_->run(inputs, outputs, workspace, times);
}

}  // namespace gradatim::detail
