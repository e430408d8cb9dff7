#pragma once

#include <gradatim/tokenizer.h>

#include <array>
#include <bitset>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "hub/tokenizer/pattern.h"

namespace gradatim::hub {

// What the tokens of a word are before any merge. A character that has no token may fall back to
// tokens for its bytes, as in SentencePiece.
enum class Alphabet : std::uint8_t { bytes, characters };

// Byte-pair encoding: a word starts as its letters, and the neighbours whose merge ranks first are
// joined until no merge applies.
class Bpe {
 public:
  // Lets a map be searched for a view.
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard's name
  };
  using Vocabulary = std::unordered_map<std::string, TokenId, Hash, std::equal_to<>>;

  // From the "model" of a tokenizer.json.
  Bpe(const nlohmann::json& model, Alphabet alphabet);

  // Appends the word's tokens. Takes O(n log n) time for n bytes.
  void encode(std::string_view word, std::vector<TokenId>& ids) const;

  // Visits parts of the word whose tokens, put together, are the word's. With no pre-tokenizer a
  // whole text is one word, and its parts are short and repeat.
  void split(std::string_view word, const PieceVisitor& visit) const;
  // False if no merge can join tokens that end as `left` and start as `right` are spelled.
  bool may_join(std::string_view left, std::string_view right) const;

  Alphabet alphabet() const { return alphabet_; }
  std::optional<TokenId> find(std::string_view token) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Merge {
    std::int32_t rank;
    TokenId result;
  };

  void add_merge(const nlohmann::json& entry, std::int32_t rank);
  const Merge* find_merge(TokenId left, TokenId right) const;
  std::optional<TokenId> whole_token(std::string_view word) const;
  std::vector<TokenId> letter_tokens(std::string_view word) const;

  Alphabet alphabet_;
  Vocabulary vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;  // By the two ids.
  // Whether some merge joins two characters, by their hash.
  std::bitset<1 << 22> joints_;
  std::array<std::optional<TokenId>, 256> token_of_byte_;
  // Stands for a letter that has no token. Without it such letters are dropped, as SmolLM2's are.
  std::optional<TokenId> unknown_;
  bool fuse_unknown_ = false;
  bool whole_words_first_ = false;
};

}  // namespace gradatim::hub
