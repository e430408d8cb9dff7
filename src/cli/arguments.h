#pragma once

#include <string>
#include <vector>

#include "trainer/config/keys.h"

namespace gradatim::cli {

// Reads `[config.yaml] [key=value ...]`. A key on the command line overrides the file's, and is
// reported on stderr if `command` has no use for it. A file may serve several commands.
trainer::Settings read_settings(trainer::Command command,
                                const std::vector<std::string>& arguments);

}  // namespace gradatim::cli
