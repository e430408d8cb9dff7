#pragma once

#include <string_view>

namespace gradatim::codegen {

// Changes with LLVM's version, and with any source file that could change a kernel's code.
// cmake/SourceHash.cmake writes the definition.
std::string_view source_hash();

}  // namespace gradatim::codegen
