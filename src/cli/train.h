#pragma once

#include "trainer/config/settings.h"

namespace gradatim::cli {

// Returns the exit status. `arguments` are those that gave the settings.
int train(const trainer::Settings& settings, const std::vector<std::string>& arguments);

}  // namespace gradatim::cli
