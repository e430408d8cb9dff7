#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "hub/tokenizer.h"
#include "hub/tokenizer/pattern.h"

namespace gradatim::hub {

// A token that is cut out of the text whole, before any splitting or merging.
struct AddedToken {
  std::string content;  // Not empty.
  TokenId id = 0;
  // Whether it swallows the white space beside it.
  bool strip_before = false;
  bool strip_after = false;
};

class AddedTokens {
 public:
  void add(AddedToken token);

  // Appends to `ids` the tokens in `text`, taking the leftmost and then the longest, and visits the
  // stretches between them in turn.
  void split(std::string_view text, std::vector<TokenId>& ids, const PieceVisitor& visit) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // Longest first.
};

}  // namespace gradatim::hub
