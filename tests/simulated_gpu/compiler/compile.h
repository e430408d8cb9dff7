#pragma once

#include <string>

namespace gradatim::simulated_gpu {

// The processor that kernels are compiled for, as LLVM names it.
[[nodiscard]] const char* host_processor();

// From a kernel's textual NVPTX IR to an object file for the host. Throws a Refusal if the IR is
// invalid, or uses what is not simulated. Several threads may call it at once.
[[nodiscard]] std::string compile_for_host(const std::string& ir);

}  // namespace gradatim::simulated_gpu
