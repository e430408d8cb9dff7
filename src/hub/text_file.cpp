#include "hub/text_file.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace gradatim::hub {
namespace {

bool nests_within(const nlohmann::json& value, int depth) {
  if (!value.is_structured()) return true;
  return depth > 0 && std::ranges::all_of(value, [&](const nlohmann::json& element) {
           return nests_within(element, depth - 1);
         });
}

[[noreturn]] void fail_at_byte(std::string_view source, std::string_view encoding,
                               std::int64_t line, unsigned char byte) {
  fail("{} is not {}: line {} has the stray byte 0x{:02X}; save it as UTF-8 text", source, encoding,
       line, byte);
}

}  // namespace

void check_utf8(std::string_view text, std::string_view source) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at;
    UChar32 character = 0;
    // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): inside ICU's macro
    U8_NEXT(bytes, at, text.size(), character);
    if (character >= 0) continue;
    fail_at_byte(source, "UTF-8", 1 + std::ranges::count(text.substr(0, start), '\n'),
                 bytes[start]);
  }
}

Converter::Converter(std::string source, LineEnds line_ends)
    : source_(std::move(source)), line_ends_(line_ends), converter_(nullptr, ucnv_close) {}

void Converter::open(std::string_view& first_block) {
  UErrorCode status = U_ZERO_ERROR;
  const std::string start(first_block.substr(0, 8));
  std::int32_t mark_size = 0;
  const char* encoding = ucnv_detectUnicodeSignature(
      start.data(), static_cast<std::int32_t>(start.size()), &mark_size, &status);
  // The mark of UTF-7 is "+/v8" or the like, with which UTF-8 may start too.
  const bool has_mark = encoding != nullptr && std::string_view(encoding) != "UTF-7";
  converter_.reset(ucnv_open(has_mark ? encoding : "UTF-8", &status));
  ucnv_setToUCallBack(converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  if (U_FAILURE(status) != 0)
    fail("cannot convert {}: {}; save it as UTF-8 text", source_, u_errorName(status));
  if (!has_mark) return;
  // The mark may set the converter's state, so it is converted, and not just skipped.
  convert(first_block.substr(0, mark_size), /*is_last=*/false);
  first_block.remove_prefix(mark_size);
}

std::string Converter::convert(std::string_view block, bool is_last) {
  if (!converter_) open(block);
  std::string text;
  const char* next = block.data();
  UErrorCode status = U_BUFFER_OVERFLOW_ERROR;
  std::array<char16_t, 4096> units{};
  char16_t* end = units.data();
  while (status == U_BUFFER_OVERFLOW_ERROR) {
    status = U_ZERO_ERROR;
    ucnv_toUnicode(converter_.get(), &end, units.data() + units.size(), &next,
                   block.data() + block.size(), nullptr, static_cast<UBool>(is_last), &status);
    // A full buffer may end with half a surrogate pair, which then starts the next.
    const int half = end == units.data() + units.size() && U16_IS_LEAD(units.back()) ? 1 : 0;
    icu::UnicodeString(units.data(), static_cast<std::int32_t>(end - units.data() - half))
        .toUTF8String(text);
    units.front() = units.back();
    end = units.data() + half;
  }
  if (line_ends_ == LineEnds::unify) unify_line_ends(text);
  line_ += std::ranges::count(text, '\n');
  if (U_SUCCESS(status) != 0) return text;

  std::array<char, 32> stray{};
  auto size = static_cast<std::int8_t>(stray.size());
  status = U_ZERO_ERROR;
  ucnv_getInvalidChars(converter_.get(), stray.data(), &size, &status);
  fail_at_byte(source_, ucnv_getName(converter_.get(), &status), line_, stray.front());
}

void Converter::unify_line_ends(std::string& text) {
  std::size_t size = 0;
  for (const char c : text) {
    if (c != '\n' || !after_return_) text[size++] = c == '\r' ? '\n' : c;
    after_return_ = c == '\r';
  }
  text.resize(size);
}

std::string read_text(const std::filesystem::path& path) {
  return Converter(path.string()).convert(read_file(path), /*is_last=*/true);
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
