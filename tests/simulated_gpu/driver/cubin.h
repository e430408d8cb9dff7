// The simulator's stand-in for a cubin: a header, then the kernel's object file for the host.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradatim::simulated_gpu {

// A hash of all that decides a cubin, besides the PTX. It is part of the card's name, and so of the
// kernel cache's keys.
[[nodiscard]] std::uint64_t compiler_identity();

// Compiles the LLVM IR that follows the PTX, in lines that start with `//ir `. Throws a Refusal.
[[nodiscard]] std::string make_cubin(std::string_view ptx);

// Refuses an image that is damaged, or that another build made.
[[nodiscard]] std::string_view object_in_cubin(const void* image);

}  // namespace gradatim::simulated_gpu
