// A compiled graph.
#pragma once

#include <gradatim/compile.h>

#include "backends/cpu/codegen/generate.h"
#include "compile/plan/planner.h"

namespace gradatim::detail {

class Executable {
 public:
  Executable(ir::Graph recorded, const ProgramOptions& options);

  const ir::Graph& recorded() const { return recorded_; }
  const ProgramOptions& options() const { return options_; }
  const std::vector<codegen::TaskSummary>& tasks() const { return generated_.tasks; }
  // All but the compilations and the breaks, which are the step's.
  const Report& report() const { return report_; }
  std::string ir(std::string_view stage) const;
  std::vector<Tradeoff> tradeoffs() const;

  std::size_t workspace_bytes() const { return generated_.program.workspace_bytes(); }
  std::vector<StoragePtr> allocate_outputs() const;
  void run(const std::vector<StoragePtr>& inputs, const std::vector<StoragePtr>& outputs,
           const Storage& workspace, std::span<runtime::Time> times = {}) const;

 private:
  codegen::Generated compile();

  ir::Graph recorded_;
  ProgramOptions options_;
  Report report_;
  Choice choice_;
  // With several ranks: of the scheduled graph, which decides every exchange.
  Hash hash_;
  mutable std::atomic<bool> has_run_ = false;
  codegen::Generated generated_;
};

using ExecutablePtr = std::shared_ptr<const Executable>;

}  // namespace gradatim::detail
