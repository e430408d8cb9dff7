// A finished plan as bytes. Only the build that wrote them can read them.
#pragma once

#include <optional>
#include <string>

#include "compile/plan/finished_plan.h"

namespace gradatim::detail {

std::string encode(const FinishedPlan& plan);

// Nothing if the bytes end early, go on past the plan, or name what is not there.
std::optional<FinishedPlan> decode_plan(std::string_view bytes);

}  // namespace gradatim::detail
