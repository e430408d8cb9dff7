#pragma once

#include <gradatim/scope.h>

#include <sstream>

namespace gradatim {

inline void print_part(std::ostream& out, const auto& part) { out << part; }

inline void print_part(std::ostream& out, const Shape& shape) { out << to_string(shape); }

// Unless `condition` holds, throws an Error whose message is the parts, one after another.
void require(bool condition, const auto&... parts) {
  if (condition) return;
  std::ostringstream message;
  (print_part(message, parts), ...);
  detail::reject_here(message.str());
}

}  // namespace gradatim
