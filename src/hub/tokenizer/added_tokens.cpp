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
  first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  std::string content = token.content;
  by_content_.emplace(std::move(content), Sought{std::move(token), id});
}

// Gemma has thousands of tokens that start with '<', so they are not tried one by one.
const AddedTokens::Sought* AddedTokens::longest_prefix(std::string_view text) const {
  if (!first_bytes_.test(static_cast<unsigned char>(text[0]))) return nullptr;
  // The last token that sorts no later than the text is the answer, or else starts with it.
  for (auto after = by_content_.upper_bound(text); after != by_content_.begin();
       after = by_content_.upper_bound(text)) {
    const auto& [content, sought] = *std::prev(after);
    if (text.starts_with(content)) return &sought;
    text = text.substr(0, std::ranges::mismatch(text, content).in1 - text.begin());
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
