#include "compile/plan/executable.h"

#include <chrono>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/fork.h"
#include "compile/plan/activations.h"
#include "compile/plan/rank_agreement.h"
#include "compile/plan/to_stablehlo.h"
#include "ir/text.h"
#include "lowering/describe.h"
#include "passes/sharding/traffic.h"

namespace gradatim::detail {

Executable::Executable(ir::Graph recorded, const ProgramOptions& options)
    : recorded_(std::move(recorded)), options_(options) {
  // LLVM and oneDNN have locks of their own.
  const ForkGuard fork_guard;
  // Folded constants must not depend on the host's rounding mode, nor trip its traps.
  const DefaultFloatMode float_mode;
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  Plan plan = make_plan(recorded_, options_);
  report_.planning_seconds = seconds();
  const std::unique_ptr<backends::Backend> backend = backend_of(options_);
  load(*backend, plan.fused);
  report_.compile_seconds = seconds();
  list_activations(plan.scheduled, report_);
  report_.input_bytes = input_bytes(plan.scheduled, options_);
  report_.predicted_seconds = predict_seconds(plan, options_);
  if (options_.communicator) {
    const passes::Traffic traffic = passes::traffic_of(plan.scheduled);
    report_.exchanges = traffic.exchanges;
    report_.sent_bytes = traffic.sent_bytes;
    // Ranks that round differently would drift apart in whatever each computes for itself.
    Hasher hasher;
    hasher.add(structural_hash(plan.scheduled));
    backend->spec().hash_into(hasher);
    hash_ = hasher.finish();
  }
  choice_ = std::move(plan.choice);
  report_.device = options.device;
  report_.target = backend->spec().name;
  report_.threads = options.threads;
  report_.recorded_ops = static_cast<int>(recorded_.ops().size());
  report_.precision = options.precision;
  report_.has_native_bf16 = backend->has_native_bf16();
  report_.ranks = options.ranks();
  report_.output_bytes = total_bytes(recorded_, recorded_.outputs());
}

void Executable::load(const backends::Backend& backend, const ir::Graph& fused) {
  auto [list, live] = commands_of(backend, fused, options_);
  backends::Loaded loaded = backend.load(list);
  program_ = std::move(loaded.program);
  plan_text_ = describe(list);
  for (const lowering::Command& command : list.commands) {
    const ir::Origin& origin = command.origin;
    events_.push_back({.name = command.name,
                       .scope = std::string(origin.scope),
                       .phase = origin.phase,
                       .file = std::string(origin.file),
                       .line = origin.line,
                       .flops = command.flops,
                       .bytes = bytes_moved(command)});
  }
  const lowering::CommandCounts counts = count_commands(list);
  report_.kernel_calls = counts.loop_nests;
  report_.matmul_calls = counts.matmuls;
  report_.calls = counts.all;
  report_.kernels = loaded.kernels;
  report_.kernels_compiled = loaded.kernels_compiled;
  report_.launches = loaded.launches;
  report_.barriers = loaded.barriers;
  report_.serial_share = loaded.serial_share;
  report_.packed_bytes = loaded.packed_bytes;
  const lowering::BytesMoved moved = bytes_moved(list);
  report_.update_bytes_moved = moved.updates;
  report_.kernel_bytes_moved = moved.kernels;
  report_.library_bytes_moved = moved.libraries;
  report_.arena_bytes = list.arena_bytes;
  report_.scratch_bytes = loaded.scratch_bytes;
  report_.live_bytes = std::move(live.when_fullest);
  report_.live_bytes_by_task = std::move(live.by_command);
}

// The passes are deterministic, so their graphs are made again rather than kept.
std::string Executable::ir(std::string_view stage) const {
  const DefaultFloatMode float_mode;
  if (stage == "recorded") return ir::print(recorded_);
  if (stage == "optimized") return ir::print(make_plan(recorded_, options_, choice_).scheduled);
  if (stage == "fused") return ir::print(make_plan(recorded_, options_, choice_).fused);
  if (stage == "plan") return plan_text_;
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
