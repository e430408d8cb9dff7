#pragma once

#include "passes/core/device_spec.h"

namespace gradatim::cuda {

// The same for every card, so that a plan can be made with none.
passes::DeviceSpec device_spec();

}  // namespace gradatim::cuda
