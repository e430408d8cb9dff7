// Checks on an optimizer's options.
#pragma once

#include <cmath>

#include "nn/require.h"

namespace gradatim {

inline void require_not_negative(const char* name, double value) {
  require(std::isfinite(value) && value >= 0, "the optimizer's ", name, " is ", value,
          ", but must be finite and not negative");
}

inline void require_fraction(const char* name, double value) {
  require(value >= 0 && value < 1, "the optimizer's ", name, " is ", value,
          ", but must be at least 0 and below 1");
}

}  // namespace gradatim
