#pragma once

#include <gradatim/compiler.h>

#include "tensor/region.h"

namespace gradatim::detail {

// Hands it to the pure body or the step that is being recorded. With neither, acts at once.
void observe(const Observation& observation);

}  // namespace gradatim::detail
