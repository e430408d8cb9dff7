#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradatim::hub {

// Throws unless `text` is UTF-8. The message names `source` and the line.
void check_utf8(std::string_view text, std::string_view source, std::int64_t first_line = 1);

// Turns a file's bytes into UTF-8, a block at a time. It reads UTF-8, and UTF-16 with a byte-order
// mark; drops the mark; and turns CRLF and CR into LF, as Python's text mode does. Anything else is
// an Error that names the source, and the encoding or the line.
class TextDecoder {
 public:
  explicit TextDecoder(std::string source) : source_(std::move(source)) {}

  // Blocks may end anywhere. The result ends with a whole character.
  std::string decode(std::string_view block, bool is_last);

 private:
  enum class Encoding : std::uint8_t { unknown, utf8, utf16_little, utf16_big };

  void read_mark();
  std::string take_utf8(bool is_last);
  std::string take_utf16();
  void unify_line_ends(std::string& text);

  std::string source_;
  Encoding encoding_ = Encoding::unknown;
  std::string pending_;
  std::int64_t line_ = 1;
  bool after_return_ = false;
};

}  // namespace gradatim::hub
