#include "compile/report/profiler.h"

namespace gradatim::detail {

using Clock = runtime::Time::clock;

Profiler::Profiler(bool on) : on_(on), start_(on ? Clock::now() : runtime::Time()) {}

double Profiler::since_start(runtime::Time time) const {
  return std::chrono::duration<double>(time - start_).count();
}

void Profiler::mark(std::string_view name) {
  if (!on_) return;
  const double start = std::exchange(profile_.seconds, since_start(Clock::now()));
  profile_.events.push_back(
      {.name = std::string(name), .start_seconds = start, .seconds = profile_.seconds - start});
}

std::span<runtime::Time> Profiler::times_for(const Executable& executable) {
  if (on_) times_.resize(executable.tasks().size() + 1);
  return times_;
}

void Profiler::finish(const Executable& executable, std::optional<Profile>& profile) {
  if (!on_) return;
  profile_.seconds = since_start(times_.back());
  auto time = times_.begin();
  for (const auto& [name, origin, flops, bytes] : executable.tasks()) {
    const double start = since_start(*time++);
    profile_.events.push_back({name, std::string(origin.scope), origin.phase,
                               std::string(origin.file), origin.line, start,
                               since_start(*time) - start, flops, bytes});
  }
  profile = std::move(profile_);
}

}  // namespace gradatim::detail
