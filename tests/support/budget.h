#pragma once

#include <gradatim/compile.h>

namespace gradatim {

// As the error for a budget of one byte gives it.
std::int64_t least_budget(const auto& function, CompileOptions options, auto&&... args) {
  options.memory_budget = 1;
  try {
    compile(function, options).prepare(args...);
  } catch (const BudgetError& error) {
    return error.least_budget();
  }
  return 1;
}

}  // namespace gradatim
