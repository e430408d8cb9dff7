#include "hub/tokenizer/unicode.h"

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "base/error.h"

namespace gradatim::hub {
namespace {

const std::uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

UChar32 pop_front(std::string_view& text) {
  UChar32 character = 0;
  std::size_t size = 0;
  U8_NEXT_UNSAFE(bytes_of(text), size, character);
  text.remove_prefix(size);
  return character;
}

UChar32 pop_back(std::string_view& text) {
  UChar32 character = 0;
  std::size_t size = text.size();
  U8_PREV_UNSAFE(bytes_of(text), size, character);
  text = text.substr(0, size);
  return character;
}

std::string_view trim(std::string_view text, UChar32 (*pop)(std::string_view&)) {
  for (std::string_view rest = text; !rest.empty() && u_isUWhiteSpace(pop(rest)) != 0;) text = rest;
  return text;
}

// Visible Latin-1 characters stand for themselves. The other bytes take U+0100 onwards, in order.
constexpr std::array<UChar32, 256> kCharacterOfByte = [] {
  std::array<UChar32, 256> characters{};
  UChar32 spare = 0x100;
  for (UChar32 byte = 0; byte < 0x100; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : spare++;
  }
  return characters;
}();

// -1 for a character that stands for no byte.
constexpr auto kByteOfCharacter = [] {
  std::array<int, std::ranges::max(kCharacterOfByte) + 1> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 0x100; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

icu::UnicodeString from_utf8(std::string_view bytes) {
  if (bytes.size() >= std::numeric_limits<std::int32_t>::max())
    fail("the text has a line of {} bytes, and the limit is 2 GiB", bytes.size());
  return icu::UnicodeString::fromUTF8({bytes.data(), static_cast<std::int32_t>(bytes.size())});
}

void check_normalized(UErrorCode status) {
  if (U_FAILURE(status) != 0) fail("cannot normalize the text: {}", u_errorName(status));
}

const icu::Normalizer2& normalizer_for(NormalForm form) {
  using icu::Normalizer2;
  UErrorCode status = U_ZERO_ERROR;
  const Normalizer2* normalizer = form == NormalForm::nfc    ? Normalizer2::getNFCInstance(status)
                                  : form == NormalForm::nfd  ? Normalizer2::getNFDInstance(status)
                                  : form == NormalForm::nfkc ? Normalizer2::getNFKCInstance(status)
                                                             : Normalizer2::getNFKDInstance(status);
  check_normalized(status);
  return *normalizer;
}

// Decomposed, with each run of combining marks in canonical order. ICU's own sort is quadratic.
icu::UnicodeString with_ordered_marks(std::string_view text, const icu::Normalizer2& normalizer) {
  std::vector<UChar32> characters;
  for (icu::UnicodeString parts; !text.empty();) {
    const UChar32 character = pop_front(text);
    if (normalizer.getDecomposition(character, parts) == 0) parts = character;
    for (std::int32_t at = 0; at < parts.length(); at = parts.moveIndex32(at, 1))
      characters.push_back(parts.char32At(at));
  }
  const auto is_mark = [](UChar32 c) { return u_getCombiningClass(c) != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_mark);
    end = std::find_if_not(begin, characters.end(), is_mark);
    std::ranges::stable_sort(begin, end, {}, u_getCombiningClass);
  }
  return icu::UnicodeString::fromUTF32(characters.data(),
                                       static_cast<std::int32_t>(characters.size()));
}

bool is_surely_normal(std::string_view text, const icu::Normalizer2& normalizer) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return true;
  UErrorCode status = U_ZERO_ERROR;
  const icu::UnicodeString units = from_utf8(text);
  return normalizer.spanQuickCheckYes(units, status) == units.length();
}

}  // namespace

std::string normalize(std::string_view text, NormalForm form) {
  const icu::Normalizer2& normalizer = normalizer_for(form);
  std::string normalized;
  normalized.reserve(text.size());
  // Nothing combines across a line end, and most lines are normal already.
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (is_surely_normal(line, normalizer)) {
      normalized += line;
    } else {
      UErrorCode status = U_ZERO_ERROR;
      normalizer.normalize(with_ordered_marks(line, normalizer), status).toUTF8String(normalized);
      check_normalized(status);
    }
    text.remove_prefix(line.size());
  }
  return normalized;
}

std::string_view first_character(std::string_view text) {
  return text.substr(0, 1 + U8_COUNT_TRAIL_BYTES_UNSAFE(text.front()));
}

std::string_view trim_start(std::string_view text) { return trim(text, pop_front); }
std::string_view trim_end(std::string_view text) { return trim(text, pop_back); }

bool ends_word(std::string_view text, std::size_t at) {
  if (U8_IS_TRAIL(text[at])) return false;
  std::string_view before = text.substr(0, at);
  std::string_view after = text.substr(at);
  return (U_GET_GC_MASK(pop_back(before)) & (U_GC_L_MASK | U_GC_N_MASK)) != 0 &&
         (U_GET_GC_MASK(pop_front(after)) & (U_GC_Z_MASK | U_GC_P_MASK | U_GC_C_MASK)) != 0;
}

std::size_t finished_size(std::string_view bytes) {
  std::ptrdiff_t size = std::ssize(bytes);
  U8_TRUNCATE_IF_INCOMPLETE(bytes_of(bytes), 0, size);
  return size;
}

std::string repaired(std::string_view bytes) {
  std::string text;
  from_utf8(bytes).toUTF8String(text);
  return text;
}

std::string spell_bytes(std::string_view bytes) {
  std::string spelling(2 * bytes.size(), '\0');
  std::size_t size = 0;
  for (const unsigned char byte : bytes) U8_APPEND_UNSAFE(spelling, size, kCharacterOfByte[byte]);
  spelling.resize(size);
  return spelling;
}

std::optional<std::string> spelled_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const UChar32 c = pop_front(spelling);
    if (c >= std::ssize(kByteOfCharacter) || kByteOfCharacter[c] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[c]);
  }
  return bytes;
}

}  // namespace gradatim::hub
