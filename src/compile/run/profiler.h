// Times one call of a step.
#pragma once

#include "compile/plan/executable.h"

namespace gradatim::detail {

class Profiler {
 public:
  // One that is off does nothing.
  explicit Profiler(bool on);

  bool is_on() const { return on_; }
  // Names the time since the last mark.
  void mark(std::string_view name);
  // Where the program is to note the start of each command, and its own end.
  std::span<backends::Time> times_for(const Executable& executable);
  // Once that program has run.
  Profile profile(const Executable& executable) const;

 private:
  double since_start(backends::Time time) const;

  bool on_;
  backends::Time start_;
  Profile profile_;
  std::vector<backends::Time> times_;
};

}  // namespace gradatim::detail
