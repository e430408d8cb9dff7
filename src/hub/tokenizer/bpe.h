#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "hub/tokenizer.h"

namespace gradatim::hub {

// Byte-pair encoding: a word starts as its bytes, and the neighbours whose merge ranks first are
// joined until no merge applies.
class Bpe {
 public:
  // From the "model" of a tokenizer.json.
  explicit Bpe(const nlohmann::json& model);

  // Appends the word's tokens. Takes O(n log n) time for n bytes.
  void encode(std::string_view word, std::vector<TokenId>& ids) const;

  std::optional<TokenId> find(const std::string& token) const;
  const std::unordered_map<std::string, TokenId>& vocabulary() const { return vocabulary_; }

 private:
  struct Merge {
    std::int32_t rank;
    TokenId result;
  };

  void add_merge(const nlohmann::json& entry, std::int32_t rank);
  const Merge* find_merge(TokenId left, TokenId right) const;
  std::vector<TokenId> byte_tokens(std::string_view word) const;

  std::unordered_map<std::string, TokenId> vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;  // By the two ids.
  std::array<std::optional<TokenId>, 256> token_of_byte_;
  // Stands for a byte that has no token. Without it such bytes are dropped, as SmolLM2's are.
  std::optional<TokenId> unknown_;
  bool fuse_unknown_ = false;
  bool whole_words_first_ = false;
};

}  // namespace gradatim::hub
