#pragma once

#include "trainer/config/settings.h"

namespace gradatim::cli {

// Prints the model's continuation of the prompt, or with none, of each line of standard input.
void generate(const trainer::Settings& settings);

}  // namespace gradatim::cli
