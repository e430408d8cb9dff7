// Labels for the ops being recorded, which errors, reports and profiles show.
#pragma once

#include <gradatim/base.h>

namespace gradatim {

// While it lives, ops that this thread records carry `name` after the enclosing scope's, joined
// with a dot; an empty name adds nothing. Ops that the library records for the caller, such as
// those of a module, are attributed to `site`.
class Scope {
 public:
  explicit Scope(std::string_view name, Site site = Site::current());
  Scope(std::string_view name, Phase phase, Site site = Site::current());
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();
};

// A scope for profiles: `const auto scope = trace_scope("attention");`
[[nodiscard]] inline Scope trace_scope(std::string_view name, Site site = Site::current()) {
  return Scope(name, site);
}

namespace detail {

// Throws an Error that ends with the current line and scope.
[[noreturn]] void reject_here(const std::string& message);

}  // namespace detail
}  // namespace gradatim
