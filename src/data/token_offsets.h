// Which tokens lie before a place in a text.
#pragma once

#include <gradatim/tokenizer.h>

#include <span>
#include <vector>

#include "data/reading.h"

namespace gradatim::data {

// For an offset in a text: how many tokens end at or before it, and how many start before it.
struct Boundary {
  std::int64_t ended, started;
};

// Locates the end of a prefix, whose tokens are `start`, among the tokens of the whole text.
Boundary find_boundary(std::span<const hub::TokenId> start, std::span<const hub::TokenId> whole,
                       const hub::Tokenizer& tokenizer);

// The same for many offsets in one text, without tokenizing it again for each.
class TokenOffsets {
 public:
  // `tokens` are the text's, with none added around it. All three must outlive this.
  TokenOffsets(std::string_view text, std::span<const hub::TokenId> tokens,
               const hub::Tokenizer& tokenizer, Rules rules);

  Boundary boundary_at(std::size_t offset) const;

 private:
  struct Extent {
    std::size_t begin, end;
  };

  bool align();

  std::string_view text_;
  std::span<const hub::TokenId> tokens_;
  const hub::Tokenizer& tokenizer_;
  std::vector<Extent> extents_;
  // False if the tokenizer changed the text, as by composing its accents; and under the first
  // rules, which count swallowed white space otherwise. Each prefix is then tokenized.
  bool is_aligned_;
};

}  // namespace gradatim::data
