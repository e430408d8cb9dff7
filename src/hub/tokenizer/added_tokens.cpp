#include "hub/tokenizer/added_tokens.h"

#include <algorithm>

#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {

void AddedTokens::add(AddedToken token) {
  std::vector<AddedToken>& tokens = by_first_byte_[static_cast<unsigned char>(token.content[0])];
  const auto size = [](const AddedToken& other) { return other.content.size(); };
  const auto place = std::ranges::upper_bound(tokens, size(token), std::greater{}, size);
  tokens.insert(place, std::move(token));
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  for (const AddedToken& token : by_first_byte_[static_cast<unsigned char>(text[0])]) {
    if (text.starts_with(token.content)) return &token;
  }
  return nullptr;
}

void AddedTokens::split(std::string_view text, std::vector<TokenId>& ids,
                        const PieceVisitor& visit) const {
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_prefix(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before =
        token->strip_before ? trim_end(text.substr(0, at)) : text.substr(0, at);
    if (!before.empty()) visit(before);
    ids.push_back(token->id);
    text.remove_prefix(at + token->content.size());
    if (token->strip_after) text = trim_start(text);
    at = 0;
  }
  if (!text.empty()) visit(text);
}

}  // namespace gradatim::hub
