#include "hub/text_decoder.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace gradatim::hub {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  std::string_view kind;
};

constexpr std::size_t kLongestSignature = 5;
constexpr std::size_t kLongestCharacter = 4;
constexpr std::array<Signature, 8> kSignatures = {{{"\xFF\xFE\0\0"sv, "UTF-32 text"},
                                                   {"\0\0\xFE\xFF"sv, "UTF-32 text"},
                                                   {"\x1F\x8B", "a gzip archive"},
                                                   {"\x28\xB5\x2F\xFD", "a zstd archive"},
                                                   {"\3757zXZ", "an xz archive"},
                                                   {"PK\3\4", "a zip archive or a spreadsheet"},
                                                   {"PAR1\x15", "a Parquet file"},
                                                   {"%PDF-", "a PDF document"}}};

bool is_high_surrogate(int unit) { return (unit & 0xFC00) == 0xD800; }
bool is_low_surrogate(int unit) { return (unit & 0xFC00) == 0xDC00; }

}  // namespace

void check_utf8(std::string_view text, std::string_view source, std::int64_t first_line) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (std::ptrdiff_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t character = 0;
    const std::ptrdiff_t size = utf8proc_iterate(bytes + at, std::ssize(text) - at, &character);
    if (size < 0) {
      fail("{} is not UTF-8: line {} has the stray byte 0x{:02X}; save it as UTF-8 text", source,
           first_line + std::ranges::count(text.substr(0, at), '\n'), bytes[at]);
    }
    at += size;
  }
}

std::string TextDecoder::decode(std::string_view block, bool is_last) {
  pending_ += block;
  if (encoding_ == Encoding::unknown) {
    if (pending_.size() < kLongestSignature && !is_last) return "";
    read_mark();
  }
  std::string text = encoding_ == Encoding::utf8 ? take_utf8(is_last) : take_utf16();
  unify_line_ends(text);
  check_utf8(text, source_, line_);
  line_ += std::ranges::count(text, '\n');
  if (pending_.size() >= (is_last ? 1 : kLongestCharacter)) {
    fail("{} is damaged UTF-16: line {} has half a character; save it again", source_, line_);
  }
  return text;
}

void TextDecoder::read_mark() {
  // These come first, because the mark of UTF-32 begins with that of UTF-16.
  for (const auto& [start, kind] : kSignatures) {
    if (pending_.starts_with(start)) fail("{} is {}; save it as UTF-8 text", source_, kind);
  }
  for (const auto& [mark, encoding] : {std::pair{"\xEF\xBB\xBF"sv, Encoding::utf8},
                                       std::pair{"\xFF\xFE"sv, Encoding::utf16_little},
                                       std::pair{"\xFE\xFF"sv, Encoding::utf16_big}}) {
    if (!pending_.starts_with(mark)) continue;
    pending_.erase(0, mark.size());
    encoding_ = encoding;
    return;
  }
  // Without its mark, Latin text in UTF-16 passes for UTF-8 with a NUL beside every letter.
  if (pending_.substr(0, kLongestCharacter).find('\0') != std::string::npos) {
    fail("{} is UTF-16 with no byte-order mark, or binary data; save it as UTF-8 text", source_);
  }
  encoding_ = Encoding::utf8;
}

std::string TextDecoder::take_utf8(bool is_last) {
  // A character that starts in the last three bytes may go on in the next block.
  std::size_t size = pending_.size();
  for (std::size_t back = 1; !is_last && back < kLongestCharacter && back <= size; ++back) {
    if ((pending_[size - back] & 0xC0) != 0xC0) continue;
    size -= back;
    break;
  }
  std::string text = pending_.substr(0, size);
  pending_.erase(0, size);
  return text;
}

// Stops at half a character, and leaves it pending.
std::string TextDecoder::take_utf16() {
  const std::size_t high = encoding_ == Encoding::utf16_little ? 1 : 0;
  const auto unit_at = [&](std::size_t at) {
    return (pending_[at + high] & 0xFF) << 8 | (pending_[at + 1 - high] & 0xFF);
  };
  std::string text;
  std::size_t at = 0;
  for (; at + 2 <= pending_.size() && !is_low_surrogate(unit_at(at)); at += 2) {
    utf8proc_int32_t character = unit_at(at);
    if (is_high_surrogate(character)) {
      if (at + 4 > pending_.size() || !is_low_surrogate(unit_at(at + 2))) break;
      at += 2;
      character = 0x10000 + ((character & 0x3FF) << 10 | (unit_at(at) & 0x3FF));
    }
    std::array<utf8proc_uint8_t, kLongestCharacter> bytes{};
    text.append(reinterpret_cast<const char*>(bytes.data()),
                utf8proc_encode_char(character, bytes.data()));
  }
  pending_.erase(0, at);
  return text;
}

void TextDecoder::unify_line_ends(std::string& text) {
  std::size_t size = 0;
  for (const char c : text) {
    if (c != '\n' || !after_return_) text[size++] = c == '\r' ? '\n' : c;
    after_return_ = c == '\r';
  }
  text.resize(size);
}

}  // namespace gradatim::hub
