#pragma once

#include "passes/core/device_spec.h"

namespace gradatim::cpu {

// For so many threads of this machine's processor.
passes::DeviceSpec device_spec(int threads);

}  // namespace gradatim::cpu
