// The programs that one step has compiled, and the workspace that they share.
#pragma once

#include "base/lru.h"
#include "compile/report/profiler.h"

namespace gradatim::detail {

// Enough for many sequence lengths, and a bound on a step that bakes in a changing number.
inline constexpr std::size_t kMaxPrograms = 64;

// Checks the user's options, and fills in the defaults.
Trace::Options resolve(const CompileOptions& options);

// The caller locks.
class Programs {
 public:
  // Makes the program for the graph with this key the latest, and compiles it if need be.
  const Executable& select(const Hash& graph_key, const std::function<ir::Graph()>& make_graph,
                           const ProgramOptions& options, Profiler& profiler);

  // Null until there is one.
  const ExecutablePtr& latest() const { return latest_; }
  // For the latest program.
  const Storage& workspace();
  // Adds the count of compilations, and their causes.
  void add_to(Report& report) const;

 private:
  bool can_reuse(const Storage& held, std::int64_t budget) const;

  Lru<ExecutablePtr> programs_{kMaxPrograms};
  ExecutablePtr latest_;
  std::unique_ptr<Storage> workspace_;
  int compilations_ = 0;
  std::vector<std::string> recompilations_;
};

}  // namespace gradatim::detail
