#pragma once

#include <cstdint>
#include <string_view>

namespace gradatim::simulated_gpu {

// The address of a function that a kernel's host code may call, or zero.
[[nodiscard]] std::uintptr_t host_symbol(std::string_view name);

}  // namespace gradatim::simulated_gpu
