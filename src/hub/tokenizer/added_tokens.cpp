#include "hub/tokenizer/added_tokens.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "hub/tokenizer/fields.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {

AddedToken parse_added_token(const nlohmann::json& entry) {
  AddedToken token = {.content = string_field(entry, "content"),
                      .special = flag_field(entry, "special"),
                      .strip_before = flag_field(entry, "lstrip"),
                      .strip_after = flag_field(entry, "rstrip")};
  if (!field(entry, "normalized").is_null()) token.normalized = flag_field(entry, "normalized");
  if (flag_field(entry, "single_word")) refuse("token '" + token.content + "'", "single_word");
  return token;
}

void AddedTokens::add(AddedToken token, std::optional<TokenId> id) {
  std::vector<Sought>& tokens = by_first_byte_[static_cast<unsigned char>(token.content[0])];
  const auto size = [](const Sought& other) { return other.token.content.size(); };
  const auto place = std::ranges::upper_bound(tokens, token.content.size(), std::greater{}, size);
  tokens.insert(place, {std::move(token), id});
}

const AddedTokens::Sought* AddedTokens::longest_prefix(std::string_view text) const {
  for (const Sought& sought : by_first_byte_[static_cast<unsigned char>(text[0])]) {
    if (text.starts_with(sought.token.content)) return &sought;
  }
  return nullptr;
}

void AddedTokens::split(std::string_view text, std::vector<TokenId>& ids,
                        const PieceVisitor& visit) const {
  // The search goes on from a token's end, so the next may start in white space that it swallowed.
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Sought* found = longest_prefix(text.substr(at));
    const std::size_t start = at;
    at += found == nullptr ? 1 : found->token.content.size();
    if (found == nullptr || !found->id) continue;
    std::string_view before = text.substr(done, std::max(start, done) - done);
    if (found->token.strip_before) before = trim_end(before);
    if (!before.empty()) visit(before);
    ids.push_back(*found->id);
    done = found->token.strip_after ? text.size() - trim_start(text.substr(at)).size() : at;
  }
  if (done < text.size()) visit(text.substr(done));
}

}  // namespace gradatim::hub
