#pragma once

#include <gradatim/base.h>

#include <sstream>

namespace gradatim {

inline void print_part(std::ostream& out, const auto& part) { out << part; }

inline void print_part(std::ostream& out, const Shape& shape) {
  out << '[';
  for (std::size_t i = 0; i < shape.size(); ++i) out << (i == 0 ? "" : ",") << shape[i];
  out << ']';
}

// Unless `condition` holds, throws an Error whose message is the parts, one after another.
void require(bool condition, const auto&... parts) {
  if (condition) return;
  std::ostringstream message;
  (print_part(message, parts), ...);
  throw Error(message.str());
}

}  // namespace gradatim
