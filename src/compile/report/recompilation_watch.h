// Notices a step that keeps compiling, and says once what changes between its calls.
#pragma once

#include <gradatim/invocation.h>

#include <atomic>
#include <map>

#include "base/fork.h"
#include "compile/plan/executable.h"

namespace gradatim::detail {

class RecompilationWatch {
 public:
  // The shape of each tensor among a call's arguments, with its path.
  using Shapes = std::vector<std::pair<std::string, Shape>>;

  // Before the call, which may move from its arguments. Empty unless the step has had several
  // programs, so that a step which has settled on one pays nothing.
  Shapes look_at(Invocation& invocation) const;
  // After it. Warns on stderr if that program is one too many.
  void add(const Shapes& shapes, const ExecutablePtr& program);
  // The user has prepared it, so it does not count.
  void expect(const ExecutablePtr& program);

 private:
  // A tensor's path, and one of its axes.
  using Axis = std::pair<std::string, std::size_t>;

  // Empty while the programs so far may well be meant.
  std::string describe_excess(const Executable& latest) const;

  std::atomic<bool> is_looking_ = false;
  // Guards the rest.
  Mutex mutex_;
  bool has_warned_ = false;
  std::vector<std::weak_ptr<const Executable>> prepared_;
  // The other programs that have run, and the shapes for which each first did.
  std::vector<std::weak_ptr<const Executable>> programs_;
  std::vector<Shapes> shapes_;
  // In the order in which they first came.
  std::map<Axis, std::vector<std::int64_t>> sizes_;
};

}  // namespace gradatim::detail
