#include "data/token_offsets.h"

#include <algorithm>

#include "hub/tokenizer/unicode.h"

namespace gradatim::data {

// The prefix's own tokens may differ from the whole text's near its end, so the last few are
// matched by byte length.
Boundary find_boundary(std::span<const hub::TokenId> start, std::span<const hub::TokenId> whole,
                       const hub::Tokenizer& tokenizer) {
  std::int64_t count = std::ranges::mismatch(start, whole).in1 - start.begin();
  std::int64_t bytes =
      std::ssize(tokenizer.bytes_of(start.subspan(count), hub::SpecialTokens::omit));
  while (bytes > 0 && count < std::ssize(whole)) {
    bytes -= std::ssize(tokenizer.bytes_of(whole.subspan(count++, 1)));
  }
  return {bytes < 0 ? count - 1 : count, count};
}

TokenOffsets::TokenOffsets(std::string_view text, std::span<const hub::TokenId> tokens,
                           const hub::Tokenizer& tokenizer, Rules rules)
    : text_(text),
      tokens_(tokens),
      tokenizer_(tokenizer),
      is_aligned_(rules != Rules::first && align()) {}

// The tokens spell the text, but for two things. SentencePiece puts a space before a piece of it,
// and an added token may swallow the white space beside it.
bool TokenOffsets::align() {
  std::string_view rest = text_;
  const auto take = [&](std::string_view spelling) {
    if (!rest.starts_with(spelling) && spelling.starts_with(' ')) spelling.remove_prefix(1);
    if (!rest.starts_with(spelling)) return false;
    const std::size_t begin = text_.size() - rest.size();
    extents_.push_back({begin, begin + spelling.size()});
    rest.remove_prefix(spelling.size());
    return true;
  };
  const auto skip_space = [&] {
    // A token may have ended inside a character.
    if (!rest.empty() && (rest.front() & 0xC0) != 0x80) rest = hub::trim_start(rest);
    // A space that was put in follows the white space that was swallowed.
    if (!extents_.empty() && extents_.back().begin == extents_.back().end)
      extents_.back() = {text_.size() - rest.size(), text_.size() - rest.size()};
  };
  extents_.reserve(tokens_.size());
  for (const hub::TokenId& token : tokens_) {
    const std::string spelling = tokenizer_.bytes_of({&token, 1});
    if (take(spelling)) continue;
    skip_space();
    if (!take(spelling)) return false;
  }
  skip_space();
  return rest.empty();
}

Boundary TokenOffsets::boundary_at(std::size_t offset) const {
  if (offset == text_.size()) return {std::ssize(tokens_), std::ssize(tokens_)};
  if (!is_aligned_) {
    return find_boundary(tokenizer_.encode(text_.substr(0, offset), hub::SpecialTokens::omit),
                         tokens_, tokenizer_);
  }
  const std::int64_t started =
      std::ranges::lower_bound(extents_, offset, {}, &Extent::begin) - extents_.begin();
  return {started > 0 && extents_[started - 1].end > offset ? started - 1 : started, started};
}

}  // namespace gradatim::data
