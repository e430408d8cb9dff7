// Where the time of a step went.
#pragma once

#include <gradatim/base.h>

#include <filesystem>
#include <iosfwd>

namespace gradatim {

// One call of a step.
struct Profile {
  // A kernel, a matrix product or another call of the program; or else "record" or "compile",
  // which have no scope.
  struct Event {
    std::string name;
    std::string scope;
    Phase phase = Phase::forward;
    std::string file;
    int line = 0;
    // From the start of the step.
    double start_seconds = 0;
    double seconds = 0;
    // Arithmetic ops, and the size of all that it reads and writes.
    std::int64_t flops = 0;
    std::int64_t bytes = 0;
  };

  std::vector<Event> events;
  double seconds = 0;

  // Writes a Chrome trace, which Perfetto opens.
  void save(const std::filesystem::path& path) const;
};

// Prints the scopes that took the most time.
std::ostream& operator<<(std::ostream& out, const Profile& profile);

}  // namespace gradatim
