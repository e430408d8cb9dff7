#pragma once

#include "oracle/trial.h"

namespace gradatim::oracle {

// A random step, recorded through the public ops: values, often gradients, and often stores.
Trial generate_trial(std::uint64_t seed);

}  // namespace gradatim::oracle
