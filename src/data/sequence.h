#pragma once

#include <string>
#include <vector>

#include "hub/tokenizer.h"

namespace gradatim::trainer {

enum class Role : std::uint8_t {
  // The loss does not ask for it.
  context,
  target,
  // The first token of a packed document. It is context, and sees nothing before it.
  start,
};

// Tokens, each with its role: one example, or one row of a batch without its padding.
struct Row {
  std::vector<hub::TokenId> tokens;
  std::vector<Role> roles;

  std::int64_t size() const { return std::ssize(tokens); }
  // The targets that have a token before them to be predicted from.
  std::int64_t target_count() const;

  void append(std::span<const hub::TokenId> more, Role role);
  void append(const Row& other);
  void truncate(std::int64_t length);
};

// For people to read: a line for each stretch that is learned or not, with its tokens' positions.
std::string format_row(const Row& row, const hub::Tokenizer& tokenizer);

}  // namespace gradatim::trainer
