// A compiled graph.
#pragma once

#include <gradatim/compile.h>

#include <atomic>

#include "backends/backend.h"
#include "compile/plan/finished_plan.h"

namespace gradatim::detail {

class Executable {
 public:
  Executable(ir::Graph recorded, const ProgramOptions& options);

  const ir::Graph& recorded() const { return recorded_; }
  const ProgramOptions& options() const { return options_; }
  std::size_t command_count() const { return commands_.commands.size(); }
  // One for each command, with no times yet.
  std::vector<Profile::Event> events() const;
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
  void take(FinishedPlan plan, const passes::DeviceSpec& device);
  void load(const backends::Backend& backend);

  ir::Graph recorded_;
  ProgramOptions options_;
  Report report_;
  Choice choice_;
  // What several ranks must agree on.
  Hash hash_;
  mutable std::atomic<bool> has_run_ = false;
  // As they were loaded. Profiles and the plan's text are made from them on request.
  lowering::CommandList commands_;
  // Null on a device that is only planned for.
  std::unique_ptr<backends::Program> program_;
};

using ExecutablePtr = std::shared_ptr<const Executable>;

}  // namespace gradatim::detail
