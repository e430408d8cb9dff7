// Text and JSON files as people save them.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "hub/text_decoder.h"

namespace gradatim::hub {

// Copying and printing JSON recurse, so nesting is bounded where it is read.
inline constexpr int kMaxJsonDepth = 64;

// The whole file, through a TextDecoder.
std::string read_text(const std::filesystem::path& path);

// A file that holds one JSON object. A syntax error names the file, line and column.
nlohmann::json read_json(const std::filesystem::path& path);

}  // namespace gradatim::hub
