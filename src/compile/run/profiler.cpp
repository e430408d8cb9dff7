#include "compile/run/profiler.h"

namespace gradatim::detail {

using Clock = backends::Time::clock;

Profiler::Profiler(bool on) : on_(on), start_(on ? Clock::now() : backends::Time()) {}

double Profiler::since_start(backends::Time time) const {
  return std::chrono::duration<double>(time - start_).count();
}

void Profiler::mark(std::string_view name) {
  if (!on_) return;
  const double start = std::exchange(profile_.seconds, since_start(Clock::now()));
  profile_.events.push_back(
      {.name = std::string(name), .start_seconds = start, .seconds = profile_.seconds - start});
}

std::span<backends::Time> Profiler::times_for(const Executable& executable) {
  if (on_) times_.resize(executable.command_count() + 1);
  return times_;
}

Profile Profiler::profile(const Executable& executable) const {
  Profile profile = profile_;
  profile.seconds = since_start(times_.back());
  auto time = times_.begin();
  for (Profile::Event& event : executable.events()) {
    event.start_seconds = since_start(*time++);
    event.seconds = since_start(*time) - event.start_seconds;
    profile.events.push_back(std::move(event));
  }
  return profile;
}

}  // namespace gradatim::detail
