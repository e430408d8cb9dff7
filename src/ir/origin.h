#pragma once

#include <gradatim/base.h>

#include <optional>

namespace gradatim::ir {

// Where an op came from. Every pass hands it on. The strings live as long as the process: they
// are literals, or come from `intern`.
struct Origin {
  std::string_view scope;
  std::string_view file;
  int line = 0;
  Phase phase = Phase::forward;

  bool operator==(const Origin&) const = default;
};

// A lasting copy of `text`, made once for each distinct text.
std::string_view intern(std::string_view text);

std::string_view to_string(Phase phase);
std::optional<Phase> parse_phase(std::string_view name);

// For error messages: "at main.cpp:12, in model.layers.3 (backward)".
std::string describe(const Origin& origin);

}  // namespace gradatim::ir
