#pragma once

#include <string_view>

namespace gradatim::detail {

// Changes with any source file that could change a plan. cmake/SourceHash.cmake writes the
// definition.
std::string_view planner_hash();

}  // namespace gradatim::detail
