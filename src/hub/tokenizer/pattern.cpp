#include "hub/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <cstdint>
#include <limits>
#include <new>

#include "base/error.h"

namespace gradatim::hub {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The escape, counted repeat or single byte that `rest` starts with.
std::string_view next_element(std::string_view rest) {
  const bool braced =
      rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{") ||
      (rest.starts_with('{') && rest.find_first_not_of("0123456789,", 1) == rest.find('}'));
  if (braced && rest.find('}') != std::string_view::npos) return rest.substr(0, rest.find('}') + 1);
  return rest.substr(0, rest.starts_with('\\') ? 2 : 1);
}

// Of the escapes by letter, both libraries agree on these alone.
bool is_shared_escape(std::string_view element) {
  return element.size() != 2 || std::isalpha(static_cast<unsigned char>(element[1])) == 0 ||
         std::string_view("dDfnrt").find(element[1]) != std::string_view::npos;
}

std::string translate(std::string_view source) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = source; !rest.empty();) {
    const std::string_view element = next_element(rest);
    const auto refuse = [&](std::string_view what) {
      fail("the pattern '{}' uses {}, which is not supported", source, what);
    };
    if (in_class && (element == "[" || rest.starts_with("&&"))) refuse("nested character classes");
    rest.remove_prefix(element.size());
    if (!in_class && element.starts_with('{') && rest.starts_with('+')) refuse("{n,m}+");
    if (element == "[" || element == "]") in_class = element == "[";

    // PCRE2's \s also takes the Mongolian vowel separator.
    if (element == "\\s") {
      translated += "\\p{White_Space}";
    } else if (element == "\\S") {
      translated += "\\P{White_Space}";
    } else if (element.starts_with('\\') && !is_shared_escape(element)) {
      refuse(element);
    } else {
      translated += element;
    }
  }
  return translated;
}

}  // namespace

struct Pattern::Code {
  Owned<pcre2_code> code{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Pattern::Pattern(const std::string& source) {
  const std::string translated = translate(source);
  auto code = std::make_shared<Code>();
  int error = 0;
  PCRE2_SIZE offset = 0;
  code->code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                                 PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset,
                                 nullptr));
  if (!code->code) fail("the pattern '{}' is not valid: {}", source, describe(error));
  if (!code->context) throw std::bad_alloc();
  // Where there is no JIT, PCRE2 finds the same matches more slowly.
  pcre2_jit_compile(code->code.get(), PCRE2_JIT_COMPLETE);
  // The default limit is reached by backtracking once over a long run of spaces.
  pcre2_set_match_limit(code->context.get(), std::numeric_limits<std::uint32_t>::max());
  code_ = std::move(code);
}

Pattern Pattern::literal(std::string_view text) {
  std::string source;
  for (const unsigned char byte : text)
    source +=
        byte < 0x80 ? fmt::format("\\x{{{:X}}}", byte) : std::string(1, static_cast<char>(byte));
  return Pattern(source);
}

void Pattern::split(std::string_view text, const PieceVisitor& visit, Cut cut) const {
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());

  std::size_t start = 0;
  const auto cut_at = [&](std::size_t end, bool is_kept) {
    if (end > start && is_kept) visit(text.substr(start, end - start));
    start = end;
  };
  for (std::size_t done = 0; done < text.size(); done = bounds[1]) {
    // Checking the encoding on every match would make the whole split quadratic.
    const int result =
        pcre2_match(code_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY_ATSTART, match.get(), code_->context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) fail("the tokenizer's pattern cannot split the text: {}", describe(result));
    if (cut != Cut::after) cut_at(bounds[0], cut != Cut::matches_only);
    if (cut != Cut::before) cut_at(bounds[1], true);
  }
  cut_at(text.size(), cut != Cut::matches_only);
}

}  // namespace gradatim::hub
