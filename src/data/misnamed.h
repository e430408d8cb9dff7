#pragma once

#include <filesystem>
#include <string_view>

namespace gradatim::data {

// Throws if `start`, the first block of a file that is named as plain text, is JSON records or a
// table. A name that ends in .text vouches for the file.
void refuse_misnamed_records(const std::filesystem::path& path, std::string_view start);

}  // namespace gradatim::data
