#pragma once

#include <gradatim/base.h>

#include <optional>

#include "base/hash.h"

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

// Hashes the strings by their addresses.
void hash_into(Hasher& hasher, const Origin& origin);

// A body serves many calls, so its ops leave out the call's scope, and the line if it is the
// call's. These take an origin to that form and back.
Origin relative_to(const Origin& call, Origin op);
Origin within(const Origin& call, Origin op);

// `within` for the ops of one body, most of which have the scope of the op before.
class Locator {
 public:
  explicit Locator(const Origin& call) : call_(call), joined_(call.scope) {}

  Origin locate(Origin op);

 private:
  Origin call_;
  // The latest op's scope, and what it became.
  std::string_view scope_;
  std::string_view joined_;
};

// "outer.inner", where either may be empty.
std::string_view join_scopes(std::string_view outer, std::string_view inner);

// A lasting copy of `text`, made once for each distinct text. A zero byte follows it.
std::string_view intern(std::string_view text);

std::string_view to_string(Phase phase);
std::optional<Phase> parse_phase(std::string_view name);

// For error messages: "at main.cpp:12, in model.layers.3 (backward)".
std::string describe(const Origin& origin);

}  // namespace gradatim::ir
