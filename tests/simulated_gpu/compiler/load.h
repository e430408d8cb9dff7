#pragma once

#include <memory>
#include <string_view>

#include "kernel/abi.h"

namespace gradatim::simulated_gpu {

// Links what compile_for_host made into this process, for as long as the result lives. Throws a
// Refusal if it calls a function that is not simulated.
[[nodiscard]] std::shared_ptr<const KernelDescriptor> load_kernel(std::string_view object);

}  // namespace gradatim::simulated_gpu
