// Text and JSON files as people save them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

struct UConverter;

namespace gradatim::hub {

// Copying and printing JSON recurse, so nesting is bounded where it is read.
inline constexpr int kMaxJsonDepth = 64;

// Throws unless `text` is UTF-8. The message names `source` and the line.
void check_utf8(std::string_view text, std::string_view source);

// Whether CRLF and CR become LF, as in Python's text mode.
enum class LineEnds : std::uint8_t { unify, keep };

// ICU's converter from a file's bytes to UTF-8. A byte-order mark names the encoding, and is
// dropped. Bytes that make no character are an Error that names the source and the line.
class Converter {
 public:
  explicit Converter(std::string source, LineEnds line_ends = LineEnds::unify);

  // The first block holds all of any mark; otherwise blocks may end anywhere. The result ends with
  // a whole character.
  std::string convert(std::string_view block, bool is_last);

 private:
  void open(std::string_view& first_block);
  void unify_line_ends(std::string& text);

  std::string source_;
  LineEnds line_ends_;
  std::unique_ptr<UConverter, void (*)(UConverter*)> converter_;
  std::int64_t line_ = 1;
  bool after_return_ = false;
};

// The whole file, through a Converter.
std::string read_text(const std::filesystem::path& path);

// A file that holds one JSON object. A syntax error names the file, line and column.
nlohmann::json read_json(const std::filesystem::path& path);

}  // namespace gradatim::hub
