// What can be done with the PTX itself, which is never run. Both functions throw a Refusal.
#pragma once

#include <filesystem>
#include <string_view>

namespace gradatim::simulated_gpu {

// Writes it to a file that is named for its hash.
void dump_ptx(std::string_view ptx, const std::filesystem::path& folder);

// Has the ptxas on the PATH assemble it for sm_80 and sm_90, with no warning and no spill.
void check_with_ptxas(std::string_view ptx);

}  // namespace gradatim::simulated_gpu
