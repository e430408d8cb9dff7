#include "hub/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace gradatim::hub {
namespace {

using Character = utf8proc_int32_t;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

Character pop_front(std::string_view& text) {
  Character character = 0;
  text.remove_prefix(utf8proc_iterate(bytes_of(text), std::ssize(text), &character));
  return character;
}

Character pop_back(std::string_view& text) {
  std::size_t start = text.size() - 1;
  while ((bytes_of(text)[start] & 0xC0) == 0x80) --start;
  std::string_view last = text.substr(start);
  text.remove_suffix(last.size());
  return pop_front(last);
}

bool is_space(Character c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return (c >= '\t' && c <= '\r') || c == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string_view trim(std::string_view text, Character (*pop)(std::string_view&)) {
  for (std::string_view rest = text; !rest.empty() && is_space(pop(rest));) text = rest;
  return text;
}

// Visible Latin-1 characters stand for themselves. The other bytes take U+0100 onwards, in order.
constexpr std::array<Character, 256> kCharacterOfByte = [] {
  std::array<Character, 256> characters{};
  Character spare = 0x100;
  for (Character byte = 0; byte < 0x100; ++byte) {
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

utf8proc_ssize_t checked(utf8proc_ssize_t size) {
  if (size < 0) fail("cannot normalize the text: {}", utf8proc_errmsg(size));
  return size;
}

std::vector<Character> decompose(std::string_view text, utf8proc_option_t options) {
  std::vector<Character> characters;
  // The longest decomposition, that of U+FDFA, has 18.
  std::array<Character, 32> parts{};
  while (!text.empty()) {
    const utf8proc_ssize_t size = checked(
        utf8proc_decompose_char(pop_front(text), parts.data(), parts.size(), options, nullptr));
    characters.insert(characters.end(), parts.begin(), parts.begin() + size);
  }
  return characters;
}

// Puts each run of combining marks in canonical order. utf8proc's own sort is quadratic.
void order_marks(std::vector<Character>& characters) {
  const auto rank = [](Character c) { return utf8proc_get_property(c)->combining_class; };
  const auto is_mark = [&](Character c) { return rank(c) != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_mark);
    end = std::find_if_not(begin, characters.end(), is_mark);
    std::ranges::stable_sort(begin, end, {}, rank);
  }
}

void append_normalized(std::string& out, std::string_view text, NormalForm form) {
  int flags = UTF8PROC_STABLE;
  flags |=
      form == NormalForm::nfc || form == NormalForm::nfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE;
  if (form == NormalForm::nfkc || form == NormalForm::nfkd) flags |= UTF8PROC_COMPAT;
  const auto options = static_cast<utf8proc_option_t>(flags);

  std::vector<Character> characters = decompose(text, options);
  order_marks(characters);
  // utf8proc composes them and writes UTF-8 over them, with a zero after it.
  characters.push_back(0);
  const utf8proc_ssize_t size =
      checked(utf8proc_reencode(characters.data(), std::ssize(characters) - 1, options));
  out.append(reinterpret_cast<const char*>(characters.data()), size);
}

}  // namespace

std::string normalize(std::string_view text, NormalForm form) {
  std::string normalized;
  normalized.reserve(text.size());
  // Nothing combines across a line end, and utf8proc needs four bytes for each character it holds.
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (std::ranges::all_of(line, [](unsigned char byte) { return byte < 0x80; })) {
      normalized += line;
    } else {
      append_normalized(normalized, line, form);
    }
    text.remove_prefix(line.size());
  }
  return normalized;
}

std::string_view trim_start(std::string_view text) { return trim(text, pop_front); }
std::string_view trim_end(std::string_view text) { return trim(text, pop_back); }

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    std::array<utf8proc_uint8_t, 4> encoded{};
    const utf8proc_ssize_t size =
        utf8proc_encode_char(kCharacterOfByte[static_cast<unsigned char>(byte)], encoded.data());
    spelling.append(encoded.begin(), encoded.begin() + size);
  }
  return spelling;
}

std::optional<std::string> spelled_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Character c = pop_front(spelling);
    if (c >= std::ssize(kByteOfCharacter) || kByteOfCharacter[c] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[c]);
  }
  return bytes;
}

}  // namespace gradatim::hub
