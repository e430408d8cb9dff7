#pragma once

#include <functional>

#include "oracle/trial.h"

namespace gradatim::oracle {

// A trial that still `fails`, and would not with any one output, store or op taken out.
Trial shrink(Trial trial, const std::function<bool(const Trial&)>& fails);

}  // namespace gradatim::oracle
