// Text and JSON files as people save them.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace gradatim::hub {

// Throws unless `text` is UTF-8. The message names `source` and the line.
void check_utf8(std::string_view text, std::string_view source);

// Drops a byte-order mark and turns CRLF and CR into LF, as Python's text mode does.
// Anything but UTF-8 is an Error that names `source`, and the encoding if it can be told.
std::string decode_text(std::string bytes, std::string_view source);

// The file's bytes, through decode_text.
std::string read_text(const std::filesystem::path& path);

// A file that holds one JSON object. A syntax error names the file, line and column.
nlohmann::json read_json(const std::filesystem::path& path);

}  // namespace gradatim::hub
