#include "compile/plan/executable.h"

#include <chrono>

#include "base/error.h"
#include "base/float_mode.h"
#include "compile/plan/to_stablehlo.h"
#include "compile/report/activations.h"
#include "compile/run/parts.h"
#include "ir/text.h"
#include "passes/sharding/traffic.h"

namespace gradatim::detail {
namespace {

std::vector<std::byte*> addresses(const std::vector<StoragePtr>& buffers) {
  std::vector<std::byte*> pointers;
  pointers.reserve(buffers.size());
  for (const StoragePtr& buffer : buffers) pointers.push_back(buffer->data());
  return pointers;
}

}  // namespace

codegen::Generated Executable::compile() {
  // Folded constants must not depend on the host's rounding mode, nor trip its traps.
  const DefaultFloatMode float_mode;
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  Plan plan = make_plan(recorded_, options_);
  report_.planning_seconds = seconds();
  codegen::Generated generated =
      codegen::generate(plan.fused, options_.threads, options_.communicator);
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
    hasher.add(options_.threads);
    hasher.add(std::string_view(codegen::host_target().name));
    hash_ = hasher.finish();
  }
  choice_ = std::move(plan.choice);
  return generated;
}

Executable::Executable(ir::Graph recorded, const ProgramOptions& options)
    : recorded_(std::move(recorded)), options_(options), generated_(compile()) {
  report_.target = codegen::host_target().name;
  report_.threads = options.threads;
  report_.recorded_ops = static_cast<int>(recorded_.ops().size());
  report_.kernel_calls = generated_.kernel_calls;
  report_.matmul_calls = generated_.matmul_calls;
  report_.calls = generated_.calls;
  report_.kernels = generated_.kernels;
  report_.kernels_compiled = generated_.kernels_compiled;
  report_.precision = options.precision;
  report_.ranks = options.ranks();
  report_.output_bytes = total_bytes(recorded_, recorded_.outputs());
  report_.arena_bytes = generated_.program.arena_bytes();
  report_.scratch_bytes = generated_.program.scratch_bytes();
  report_.live_bytes = generated_.footprint.live_bytes;
  report_.live_bytes_by_task = generated_.footprint.live_bytes_by_task;
}

// The passes are deterministic, so their graphs are made again rather than kept.
std::string Executable::ir(std::string_view stage) const {
  const DefaultFloatMode float_mode;
  if (stage == "recorded") return ir::print(recorded_);
  if (stage == "optimized") return ir::print(make_plan(recorded_, options_, choice_).scheduled);
  if (stage == "fused") return ir::print(make_plan(recorded_, options_, choice_).fused);
  if (stage == "plan") return generated_.plan;
  if (stage == "stablehlo") return to_stablehlo(recorded_, options_);
  fail("there is no IR stage '{}'; choose recorded, optimized, fused, plan or stablehlo", stage);
}

std::vector<Tradeoff> Executable::tradeoffs() const {
  const DefaultFloatMode float_mode;
  return tradeoffs_of(recorded_, options_);
}

std::vector<StoragePtr> Executable::allocate_outputs() const {
  std::vector<StoragePtr> outputs;
  outputs.reserve(recorded_.outputs().size());
  for (const ir::Value output : recorded_.outputs()) {
    outputs.push_back(std::make_shared<Storage>(recorded_.type(output).bytes()));
  }
  return outputs;
}

void Executable::run(const std::vector<StoragePtr>& inputs, const std::vector<StoragePtr>& outputs,
                     const Storage& workspace, std::span<runtime::Time> times) const {
  if (options_.communicator) {
    compare_with_other_ranks(hash_, inputs, options_, !has_run_);
    has_run_ = true;
  }
  generated_.program.run(addresses(inputs), addresses(outputs), workspace.data(), times);
}

}  // namespace gradatim::detail
