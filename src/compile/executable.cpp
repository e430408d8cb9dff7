#include "compile/executable.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/float_mode.h"
#include "ir/text.h"
#include "passes/pipeline.h"

namespace gradatim::detail {
namespace {

codegen::Generated compile_timed(const ir::Graph& recorded, int threads, double& seconds) {
  // Folded constants must not depend on the host's rounding mode, nor trip its traps.
  const DefaultFloatMode float_mode;
  const auto start = std::chrono::steady_clock::now();
  codegen::Generated generated =
      codegen::generate(passes::form_kernels(passes::optimize(recorded)), threads);
  seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return generated;
}

std::int64_t total_bytes(const ir::Graph& graph, const std::vector<ir::Value>& values) {
  std::int64_t bytes = 0;
  for (const ir::Value value : values) bytes += graph.type(value).bytes();
  return bytes;
}

std::vector<std::byte*> addresses(const std::vector<StoragePtr>& buffers) {
  std::vector<std::byte*> pointers;
  pointers.reserve(buffers.size());
  for (const StoragePtr& buffer : buffers) pointers.push_back(buffer->data());
  return pointers;
}

}  // namespace

Executable::Executable(ir::Graph recorded, int threads)
    : recorded_(std::move(recorded)),
      generated_(compile_timed(recorded_, threads, report_.compile_seconds)) {
  report_.target = codegen::host_target().name;
  report_.threads = threads;
  report_.recorded_ops = static_cast<int>(recorded_.ops().size());
  report_.kernel_calls = generated_.kernel_calls;
  report_.matmul_calls = generated_.matmul_calls;
  report_.calls = generated_.calls;
  report_.kernels = generated_.kernels;
  report_.kernels_compiled = generated_.kernels_compiled;
  report_.input_bytes = total_bytes(recorded_, recorded_.inputs());
  report_.output_bytes = total_bytes(recorded_, recorded_.outputs());
  report_.arena_bytes = generated_.program.arena_bytes();
  report_.scratch_bytes = generated_.program.scratch_bytes();
}

// The passes are deterministic, so their graphs are made again rather than kept.
std::string Executable::ir(std::string_view stage) const {
  const DefaultFloatMode float_mode;
  if (stage == "recorded") return ir::print(recorded_);
  if (stage == "optimized") return ir::print(passes::optimize(recorded_));
  if (stage == "fused") return ir::print(passes::form_kernels(passes::optimize(recorded_)));
  if (stage == "plan") return generated_.plan;
  fail("there is no IR stage '{}'; choose recorded, optimized, fused or plan", stage);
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
                     const Storage& workspace) const {
  generated_.program.run(addresses(inputs), addresses(outputs), workspace.data());
}

ExecutablePtr ExecutableCache::find(const Hash& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.last_use = ++clock_;
  return found->second.executable;
}

void ExecutableCache::add(const Hash& key, ExecutablePtr executable) {
  entries_[key] = {std::move(executable), ++clock_};
  if (entries_.size() <= capacity_) return;
  entries_.erase(
      std::ranges::min_element(entries_, {}, [](const auto& e) { return e.second.last_use; }));
}

}  // namespace gradatim::detail
