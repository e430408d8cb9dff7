#include "data/sequence.h"

#include <fmt/format.h>

#include <algorithm>

namespace gradatim::data {

std::int64_t Sequence::target_count() const {
  return roles.empty() ? 0 : std::count(roles.begin() + 1, roles.end(), Role::target);
}

void Sequence::append(std::span<const hub::TokenId> more, Role role) {
  tokens.insert(tokens.end(), more.begin(), more.end());
  roles.resize(tokens.size(), role);
}

void Sequence::append(const Sequence& other) {
  tokens.insert(tokens.end(), other.tokens.begin(), other.tokens.end());
  roles.insert(roles.end(), other.roles.begin(), other.roles.end());
}

void Sequence::truncate(std::int64_t length) {
  tokens.resize(std::min(size(), length));
  roles.resize(tokens.size());
}

std::string format_sequence(const Sequence& sequence, const hub::Tokenizer& tokenizer) {
  const auto is_learned = [&](std::int64_t i) {
    return i > 0 && sequence.roles[i] == Role::target;
  };
  std::string text =
      fmt::format("{} tokens, {} learned\n", sequence.size(), sequence.target_count());
  for (std::int64_t begin = 0, end = 0; begin < sequence.size(); begin = end) {
    do {
      ++end;
    } while (end < sequence.size() && sequence.roles[end] != Role::start &&
             is_learned(end) == is_learned(begin));
    if (begin > 0 && sequence.roles[begin] == Role::start) text += '\n';
    text += fmt::format("{:>11}  {}  {:?}\n", fmt::format("{}-{}", begin, end - 1),
                        is_learned(begin) ? "learned" : "context",
                        tokenizer.bytes_of(std::span(sequence.tokens).subspan(begin, end - begin)));
  }
  return text;
}

}  // namespace gradatim::data
