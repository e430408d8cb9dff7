#pragma once

#include <gradatim/tokenizer.h>

#include <bitset>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/tokenizer/pattern.h"

namespace gradatim::hub {

// A token that is cut out of the text whole, before any splitting or merging.
struct AddedToken {
  std::string content;
  bool special = false;
  // Whether it is sought in the normalized text. By default, if it is not special.
  std::optional<bool> normalized;
  // Whether it swallows the white space beside it.
  bool strip_before = false;
  bool strip_after = false;
};

// From the object that describes it in tokenizer.json and the files beside that.
AddedToken parse_added_token(const nlohmann::json& entry);

class AddedTokens {
 public:
  // The content is not empty. With no id the token stays text, in which no other is sought.
  void add(AddedToken token, std::optional<TokenId> id);

  // Appends to `ids` the tokens in `text`, taking the leftmost and then the longest, and visits the
  // stretches between them in turn.
  void split(std::string_view text, std::vector<TokenId>& ids, const PieceVisitor& visit) const;

 private:
  struct Sought {
    AddedToken token;
    std::optional<TokenId> id;
  };

  const Sought* longest_prefix(std::string_view text) const;

  std::map<std::string, Sought, std::less<>> by_content_;
  std::bitset<256> first_bytes_;
};

}  // namespace gradatim::hub
