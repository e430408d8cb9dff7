#pragma once

#include <cfenv>

namespace gradatim {

// While it lives, this thread rounds to nearest, keeps subnormals and traps on nothing. Afterwards
// the host's mode and exception flags are as they were.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&host_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&host_); }

 private:
  std::fenv_t host_{};
};

}  // namespace gradatim
