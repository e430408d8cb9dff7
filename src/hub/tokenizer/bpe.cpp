#include "hub/tokenizer/bpe.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <queue>

#include "base/error.h"
#include "hub/tokenizer/fields.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {
namespace {

using Json = nlohmann::json;

// A place in a word.
using Position = std::int32_t;

// No merge involves this id.
constexpr TokenId kNoToken = -1;

std::uint64_t pair_key(TokenId left, TokenId right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 | static_cast<std::uint32_t>(right);
}

// A hash of the two characters that meet. Its last byte tells "▁" from quotation marks.
std::size_t joint_of(std::string_view left, std::string_view right) {
  const auto bits = [](char byte) { return std::size_t{static_cast<unsigned char>(byte)}; };
  const std::string_view after = first_character(right);
  return bits(left.back()) << 14 | bits(after.front()) << 6 | (bits(after.back()) & 0x3F);
}

// Old files state no type, and are told apart by their fields.
std::string kind_of(const Json& model) {
  std::string kind = string_field(model, "type");
  if (!kind.empty()) return kind;
  if (model.contains("merges")) return "BPE";
  if (model.contains("max_input_chars_per_word")) return "WordPiece";
  return field(model, "vocab").is_array() ? "Unigram" : "";
}

void check_supported(const Json& model, Alphabet alphabet) {
  if (const std::string kind = kind_of(model); kind != "BPE") refuse("model", kind);
  if (alphabet == Alphabet::bytes && flag_field(model, "byte_fallback"))
    refuse("model", "BPE with byte_fallback after ByteLevel");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!string_field(model, affix).empty()) refuse("model", std::string("BPE with ") + affix);
  }
  const Json& dropout = field(model, "dropout");
  if (!dropout.is_null() && dropout != 0) refuse("model", "BPE with dropout");
}

// A merge is written "a b" in older files and ["a", "b"] in newer ones.
std::pair<std::string_view, std::string_view> parse_merge(const Json& entry) {
  if (entry.is_array() && entry.size() == 2 && entry[0].is_string() && entry[1].is_string()) {
    return {entry[0].get_ref<const std::string&>(), entry[1].get_ref<const std::string&>()};
  }
  if (entry.is_string()) {
    const std::string_view text = entry.get_ref<const std::string&>();
    if (const std::size_t space = text.find(' '); space != std::string_view::npos) {
      return {text.substr(0, space), text.substr(space + 1)};
    }
  }
  fail("the merge {:.80} is not a pair of tokens", entry.dump());
}

}  // namespace

Bpe::Bpe(const Json& model, Alphabet alphabet) : alphabet_(alphabet) {
  check_supported(model, alphabet);
  const Json& vocabulary = field(model, "vocab");
  if (!vocabulary.is_object() || vocabulary.empty()) fail("its model has no 'vocab'");
  vocabulary_.reserve(vocabulary.size());
  for (const auto& [token, id] : vocabulary.items()) vocabulary_[token] = token_id(id, token);

  if (!field(model, "merges").is_array()) fail("its model has no 'merges'");
  const std::vector<Json>& merges = list_field(model, "merges");
  merges_.reserve(merges.size());
  for (std::int32_t rank = 0; const Json& entry : merges) add_merge(entry, rank++);

  for (std::size_t byte = 0; byte < token_of_byte_.size(); ++byte) {
    if (alphabet == Alphabet::bytes) {
      token_of_byte_[byte] = find(spell_bytes(std::string(1, static_cast<char>(byte))));
    } else if (flag_field(model, "byte_fallback")) {
      token_of_byte_[byte] = find(fmt::format("<0x{:02X}>", byte));
    }
  }
  if (const std::string unknown = string_field(model, "unk_token"); !unknown.empty()) {
    unknown_ = find(unknown);
    if (!unknown_ && !std::ranges::all_of(token_of_byte_, &std::optional<TokenId>::has_value)) {
      fail("its unk_token '{}' is not in the vocabulary", unknown);
    }
  }
  fuse_unknown_ = flag_field(model, "fuse_unk");
  whole_words_first_ = flag_field(model, "ignore_merges");
}

void Bpe::add_merge(const Json& entry, std::int32_t rank) {
  const auto id_of = [&](std::string_view token) {
    const std::optional<TokenId> id = find(token);
    if (!id) fail("the merge {} needs '{}', which is not in the vocabulary", entry.dump(), token);
    return *id;
  };
  const auto [left, right] = parse_merge(entry);
  merges_[pair_key(id_of(left), id_of(right))] = {rank, id_of(std::string(left).append(right))};
  if (!left.empty() && !right.empty()) joints_.set(joint_of(left, right));
}

std::optional<TokenId> Bpe::find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  if (found == vocabulary_.end()) return std::nullopt;
  return found->second;
}

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

bool Bpe::may_join(std::string_view left, std::string_view right) const {
  return joints_.test(joint_of(left, right));
}

void Bpe::split(std::string_view word, const PieceVisitor& visit) const {
  if (alphabet_ == Alphabet::bytes || whole_words_first_) return visit(word);
  std::size_t start = 0;
  std::string_view before = first_character(word);
  for (std::size_t at = before.size(); at < word.size(); at += before.size()) {
    const std::string_view after = first_character(word.substr(at));
    // A character with no token of its own is spelled otherwise, or dropped.
    if (!may_join(before, after) && find(before) && find(after)) {
      visit(word.substr(start, at - start));
      start = at;
    }
    before = after;
  }
  visit(word.substr(start));
}

std::optional<TokenId> Bpe::whole_token(std::string_view word) const {
  if (!whole_words_first_) return std::nullopt;
  return alphabet_ == Alphabet::bytes ? find(spell_bytes(word)) : find(word);
}

std::vector<TokenId> Bpe::letter_tokens(std::string_view word) const {
  const auto token_of = [&](char byte) { return token_of_byte_[static_cast<unsigned char>(byte)]; };
  const auto has_token = [&](char byte) { return token_of(byte).has_value(); };
  std::vector<TokenId> tokens;
  tokens.reserve(word.size());
  // As in the `tokenizers` library, this waits for the next known letter, even past byte tokens.
  bool is_waiting = false;
  const auto flush = [&] {
    if (is_waiting && unknown_) tokens.push_back(*unknown_);
    is_waiting = false;
  };
  const bool of_bytes = alphabet_ == Alphabet::bytes;
  while (!word.empty()) {
    const std::string_view letter = of_bytes ? word.substr(0, 1) : first_character(word);
    word.remove_prefix(letter.size());
    if (const std::optional<TokenId> token = of_bytes ? token_of(letter[0]) : find(letter)) {
      flush();
      tokens.push_back(*token);
    } else if (std::ranges::all_of(letter, has_token)) {
      for (const char byte : letter) tokens.push_back(token_of(byte).value_or(kNoToken));
    } else {
      if (!fuse_unknown_) flush();
      is_waiting = true;
    }
  }
  flush();
  return tokens;
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (word.size() >= std::numeric_limits<Position>::max()) {
    fail("the text has a word of {} bytes, and the limit is 2 GiB", word.size());
  }
  if (const std::optional<TokenId> whole = whole_token(word)) {
    ids.push_back(*whole);
    return;
  }

  // The tokens form a linked list. A merge keeps the left one's place and empties the right one's.
  std::vector<TokenId> tokens = letter_tokens(word);
  const auto end = static_cast<Position>(tokens.size());
  std::vector<Position> before(end);
  std::vector<Position> after(end);
  const auto merge_at = [&](Position at) {
    return at < 0 || after[at] == end ? nullptr : find_merge(tokens[at], tokens[after[at]]);
  };

  // Lowest rank first, and leftmost among equals.
  using Candidate = std::pair<std::int32_t, Position>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto propose = [&](Position at) {
    if (const Merge* merge = merge_at(at)) candidates.emplace(merge->rank, at);
  };
  for (Position at = 0; at < end; ++at) {
    before[at] = at - 1;
    after[at] = at + 1;
    propose(at);
  }

  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(at);
    // An earlier merge may have taken one of the two.
    if (merge == nullptr || merge->rank != rank) continue;
    tokens[at] = merge->result;
    tokens[after[at]] = kNoToken;
    after[at] = after[after[at]];
    if (after[at] != end) before[after[at]] = at;
    propose(before[at]);
    propose(at);
  }
  for (Position at = 0; at < end; at = after[at]) ids.push_back(tokens[at]);
}

}  // namespace gradatim::hub
