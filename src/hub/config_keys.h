#pragma once

#include "hub/section.h"

namespace gradatim::hub {

// For a config.json whose architecture has been read: every other key must be empty, or known not
// to change what the model computes. Any other is an Error that names it.
void refuse_unknown_keys(const Section& file);

}  // namespace gradatim::hub
