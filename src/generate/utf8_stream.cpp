#include "generate/utf8_stream.h"

#include <utility>

namespace gradatim::generate {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

// Of the character that starts with `lead`; 0 if none does.
std::size_t length_for(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

// The narrower ranges of a second byte rule out overlong forms, surrogates and what is past
// U+10FFFF.
bool continues(std::string_view start, unsigned char byte) {
  const unsigned char low = start == "\xE0" ? 0xA0 : start == "\xF0" ? 0x90 : 0x80;
  const unsigned char high = start == "\xED" ? 0x9F : start == "\xF4" ? 0x8F : 0xBF;
  return byte >= low && byte <= high;
}

}  // namespace

std::string Utf8Stream::add(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (!continues(unfinished_, byte)) text += finish();
    unfinished_ += byte;
    const std::size_t length = length_for(unfinished_.front());
    if (length == 0) text += finish();
    if (length == unfinished_.size()) text += std::exchange(unfinished_, {});
  }
  return text;
}

std::string Utf8Stream::finish() {
  return std::string(std::exchange(unfinished_, {}).empty() ? "" : kReplacement);
}

}  // namespace gradatim::generate
