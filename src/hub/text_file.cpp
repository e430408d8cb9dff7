#include "hub/text_file.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace gradatim::hub {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
// Copying and printing JSON recurse, so nesting is bounded where it is read.
constexpr int kMaxJsonDepth = 64;

struct Signature {
  std::string_view start;
  std::string_view kind;
};

// UTF-32 comes first, because its mark begins with UTF-16's.
constexpr std::array<Signature, 7> kSignatures = {{{"\xFF\xFE\0\0"sv, "UTF-32 text"},
                                                   {"\0\0\xFE\xFF"sv, "UTF-32 text"},
                                                   {"\xFF\xFE", "UTF-16 text"},
                                                   {"\xFE\xFF", "UTF-16 text"},
                                                   {"\x1F\x8B", "a gzip archive"},
                                                   {"PK\3\4", "a zip archive"},
                                                   {"%PDF-", "a PDF document"}}};

void check_signature(std::string_view bytes, std::string_view source) {
  for (const auto& [start, kind] : kSignatures) {
    if (bytes.starts_with(start)) fail("{} is {}; save it as UTF-8 text", source, kind);
  }
  // Without its mark, Latin text in UTF-16 passes for UTF-8 with a NUL beside every letter.
  if (bytes.substr(0, 4).find('\0') != std::string_view::npos) {
    fail("{} is UTF-16 text or binary data; save it as UTF-8 text", source);
  }
}

void unify_line_ends(std::string& text) {
  std::size_t size = 0;
  bool after_return = false;
  for (const char c : text) {
    if (c != '\n' || !after_return) text[size++] = c == '\r' ? '\n' : c;
    after_return = c == '\r';
  }
  text.resize(size);
}

bool nests_within(const nlohmann::json& value, int depth) {
  if (!value.is_structured()) return true;
  return depth > 0 && std::ranges::all_of(value, [&](const nlohmann::json& element) {
           return nests_within(element, depth - 1);
         });
}

}  // namespace

void check_utf8(std::string_view text, std::string_view source) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (std::ptrdiff_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t character = 0;
    const std::ptrdiff_t size = utf8proc_iterate(bytes + at, std::ssize(text) - at, &character);
    if (size < 0) {
      fail("{} is not UTF-8: line {} has the stray byte 0x{:02X}; save it as UTF-8 text", source,
           1 + std::ranges::count(text.substr(0, at), '\n'), bytes[at]);
    }
    at += size;
  }
}

std::string decode_text(std::string bytes, std::string_view source) {
  check_signature(bytes, source);
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  unify_line_ends(bytes);
  check_utf8(bytes, source);
  return bytes;
}

std::string read_text(const std::filesystem::path& path) {
  return decode_text(read_file(path), path.string());
}

nlohmann::json read_json(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer; run `git lfs pull` in its folder", path.string());
  }
  nlohmann::json value;
  try {
    value = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Skips the "[json.exception.parse_error.101] " that starts every message.
    const std::string_view message = error.what();
    fail("{} is not valid JSON: {:.300}", path.string(), message.substr(message.find(' ') + 1));
  }
  if (!value.is_object()) {
    fail("{} holds a JSON {}, where an object is expected", path.string(), value.type_name());
  }
  if (!nests_within(value, kMaxJsonDepth)) {
    fail("{} nests more than {} levels deep", path.string(), kMaxJsonDepth);
  }
  return value;
}

}  // namespace gradatim::hub
