#pragma once

#include "trainer/config/settings.h"

namespace gradatim::cli {

// Prints the loss, the perplexity and the token accuracy of a model, as a line or as JSON.
void eval(const trainer::Settings& settings, bool as_json);

}  // namespace gradatim::cli
