// A compiled graph.
#pragma once

#include <gradatim/compile.h>

#include <atomic>

#include "backends/backend.h"
#include "compile/plan/planner.h"

namespace gradatim::detail {

class Executable {
 public:
  Executable(ir::Graph recorded, const ProgramOptions& options);

  const ir::Graph& recorded() const { return recorded_; }
  const ProgramOptions& options() const { return options_; }
  // One for each command, with no times yet.
  const std::vector<Profile::Event>& events() const { return events_; }
  // All but the compilations and the breaks, which are the step's.
  const Report& report() const { return report_; }
  std::string ir(std::string_view stage) const;
  std::vector<Tradeoff> tradeoffs() const;

  // Where its workspace and its resident inputs must be. Null on the CPU.
  DeviceMemory* memory() const { return backends::memory_of(options_.device); }
  std::size_t workspace_bytes() const { return report_.arena_bytes + report_.scratch_bytes; }
  std::vector<StoragePtr> allocate_outputs() const;
  void run(const std::vector<StoragePtr>& inputs, const std::vector<StoragePtr>& outputs,
           const Storage& workspace, std::span<backends::Time> times = {}) const;

 private:
  void load(const backends::Backend& backend, const ir::Graph& fused);

  ir::Graph recorded_;
  ProgramOptions options_;
  Report report_;
  Choice choice_;
  // With several ranks: of the scheduled graph, which decides every exchange.
  Hash hash_;
  mutable std::atomic<bool> has_run_ = false;
  std::vector<Profile::Event> events_;
  std::string plan_text_;
  // Null on a device that is only planned for.
  std::unique_ptr<backends::Program> program_;
};

using ExecutablePtr = std::shared_ptr<const Executable>;

}  // namespace gradatim::detail
