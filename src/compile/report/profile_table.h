#pragma once

#include <gradatim/profile.h>

namespace gradatim::detail {

// What one scope did in one phase.
struct ScopeTime {
  std::string scope;
  // Empty for recording and compiling.
  std::string_view phase;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

// The longest first. Scopes are merged by `without_positions`.
std::vector<ScopeTime> times_by_scope(const Profile& profile);

// "layers.*.mlp" for "layers.3.mlp": thirty equal layers would otherwise take a row each.
std::string without_positions(std::string_view scope);

}  // namespace gradatim::detail
