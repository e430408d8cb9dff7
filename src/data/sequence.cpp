#include "data/sequence.h"

#include <fmt/format.h>

#include <algorithm>

namespace gradatim::trainer {

std::int64_t Row::target_count() const {
  return roles.empty() ? 0 : std::count(roles.begin() + 1, roles.end(), Role::target);
}

void Row::append(std::span<const hub::TokenId> more, Role role) {
  tokens.insert(tokens.end(), more.begin(), more.end());
  roles.resize(tokens.size(), role);
}

void Row::append(const Row& other) {
  tokens.insert(tokens.end(), other.tokens.begin(), other.tokens.end());
  roles.insert(roles.end(), other.roles.begin(), other.roles.end());
}

void Row::truncate(std::int64_t length) {
  tokens.resize(std::min(size(), length));
  roles.resize(tokens.size());
}

std::string format_row(const Row& row, const hub::Tokenizer& tokenizer) {
  const auto is_learned = [&](std::int64_t i) { return i > 0 && row.roles[i] == Role::target; };
  std::string text = fmt::format("{} tokens, {} learned\n", row.size(), row.target_count());
  for (std::int64_t begin = 0, end = 0; begin < row.size(); begin = end) {
    do {
      ++end;
    } while (end < row.size() && row.roles[end] != Role::start &&
             is_learned(end) == is_learned(begin));
    if (begin > 0 && row.roles[begin] == Role::start) text += '\n';
    text += fmt::format("{:>11}  {}  {:?}\n", fmt::format("{}-{}", begin, end - 1),
                        is_learned(begin) ? "learned" : "context",
                        tokenizer.decode(std::span(row.tokens).subspan(begin, end - begin)));
  }
  return text;
}

}  // namespace gradatim::trainer
