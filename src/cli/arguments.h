#pragma once

#include <string>
#include <vector>

#include "trainer/config/settings.h"

namespace gradatim::cli {

// Reads `[config.yaml] [key=value ...]`. A key on the command line overrides the file's.
trainer::Settings read_settings(const std::vector<std::string>& arguments);

}  // namespace gradatim::cli
