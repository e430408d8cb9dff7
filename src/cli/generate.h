#pragma once

#include "trainer/config/settings.h"

namespace gradatim::cli {

// Prints the model's answer to the prompt, to each in a file, or else to each line of standard
// input.
void generate(const trainer::Settings& settings);

}  // namespace gradatim::cli
