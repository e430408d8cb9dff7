#include "hub/repo_id.h"

#include <algorithm>
#include <cctype>

namespace gradatim::hub {
namespace {

// The Hub's rule for an owner's or a model's name.
bool is_hub_word(std::string_view word) {
  constexpr std::size_t kLongest = 96;
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_allowed = [&](char c) { return is_letter(c) || c == '-' || c == '.'; };
  return !word.empty() && word.size() <= kLongest && is_letter(word.front()) &&
         is_letter(word.back()) && std::ranges::all_of(word, is_allowed) &&
         word.find("--") == std::string_view::npos && word.find("..") == std::string_view::npos;
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return is_hub_word(name);
  return is_hub_word(name.substr(0, slash)) && is_hub_word(name.substr(slash + 1));
}

}  // namespace gradatim::hub
