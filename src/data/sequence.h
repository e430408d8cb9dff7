#pragma once

#include <gradatim/tokenizer.h>

#include <string>
#include <vector>

namespace gradatim::data {

enum class Role : std::uint8_t {
  // Left out of the loss.
  context,
  target,
  // The first token of a packed document. It is no target, and attends to nothing before it.
  start,
};

// Tokens and their roles: one example, or one sequence of a batch without its padding.
struct Sequence {
  std::vector<hub::TokenId> tokens;
  std::vector<Role> roles;

  std::int64_t size() const { return std::ssize(tokens); }
  // The targets that have a token before them to be predicted from.
  std::int64_t target_count() const;

  void append(std::span<const hub::TokenId> more, Role role);
  void append(const Sequence& other);
  void truncate(std::int64_t length);
};

// For data.show: a line for each run of target or context tokens, with their positions.
std::string format_sequence(const Sequence& sequence, const hub::Tokenizer& tokenizer);

}  // namespace gradatim::data
