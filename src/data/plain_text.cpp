#include "data/plain_text.h"

#include <algorithm>

#include "data/errors.h"
#include "data/misnamed.h"
#include "data/text_stream.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

// Large enough for the tokenizer's word cache to pay off.
constexpr std::size_t kPieceBytes = 256 << 10;
// How much text on each side shows whether a cut is harmless. It is longer than any token.
constexpr std::size_t kContextBytes = 1024;

std::size_t character_start(std::string_view text, std::size_t at) {
  while ((text[at] & 0xC0) == 0x80) --at;
  return at;
}

// An added token or a prefix space can still make a cut change the tokens, so test it.
bool is_harmless_cut(std::string_view text, std::size_t at, const hub::Tokenizer& tokenizer) {
  const auto encode = [&](std::size_t begin, std::size_t end) {
    return tokenizer.encode_rest(text.substr(begin, end - begin));
  };
  const std::size_t begin = character_start(text, at - kContextBytes);
  const std::size_t end = character_start(text, at + kContextBytes);
  std::vector<hub::TokenId> apart = encode(begin, at);
  const std::vector<hub::TokenId> after = encode(at, end);
  // If so, the tokens here may depend on text beyond what is tested, as they do in "a a a a".
  if (!apart.empty() && !after.empty() &&
      tokenizer.may_merge_across_words(apart.back(), after.front()))
    return false;
  apart.insert(apart.end(), after.begin(), after.end());
  return apart == encode(begin, end);
}

// Moves `at` on to a place where the text can be cut, or else as far as can be judged yet.
bool find_cut(std::string_view text, std::size_t& at, const hub::Tokenizer& tokenizer) {
  for (; at + kContextBytes < text.size(); ++at) {
    // Pre-tokenizers start afresh after a word or a number, however long the text before it.
    if (!hub::ends_word(text, at)) continue;
    if (is_harmless_cut(text, at, tokenizer)) return true;
    at += kContextBytes;  // Keeps the cost of failed trials near that of encoding.
  }
  return false;
}

// How many tokens the tokenizer puts before a text.
std::ptrdiff_t prefix_size(const hub::Tokenizer& tokenizer) {
  const std::vector<hub::TokenId> framed = tokenizer.encode("a");
  return std::ranges::search(framed, tokenizer.encode("a", hub::SpecialTokens::omit)).begin() -
         framed.begin();
}

}  // namespace

void tokenize_file(const std::filesystem::path& path, const hub::Tokenizer& tokenizer, Rules rules,
                   const TokenVisitor& visit) {
  TextStream stream(path);
  const std::vector<hub::TokenId> frame = tokenizer.encode("");
  const std::ptrdiff_t prefix = prefix_size(tokenizer);
  std::int64_t line = 1;
  bool is_first = true;
  const auto emit = [&](std::string_view piece) {
    visit(
        is_first ? tokenizer.encode(piece, hub::SpecialTokens::omit) : tokenizer.encode_rest(piece),
        line);
    is_first = false;
    line += std::ranges::count(piece, '\n');
  };

  visit(std::span(frame).first(prefix), line);
  std::string text(stream.take_block());
  if (rules != Rules::first) refuse_misnamed_records(path, text);
  std::size_t cut = kPieceBytes;
  while (stream.peek() != TextStream::kEnd) {
    text += stream.take_block();
    if (find_cut(text, cut, tokenizer)) {
      emit(std::string_view(text).substr(0, cut));
      text.erase(0, cut);
      cut = kPieceBytes;
    } else if (text.size() > kMaxRecordBytes) {
      fail_at(stream.name(), line,
              fmt::format("the text runs on for {} MiB with no end of a word; break it up",
                          kMaxRecordBytes >> 20));
    }
  }
  emit(text);
  visit(std::span(frame).subspan(prefix), line);
}

}  // namespace gradatim::data
