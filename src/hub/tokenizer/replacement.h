#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace gradatim::hub {

// One string in place of another, as SentencePiece writes "▁" for a space.
struct Replacement {
  // From a Replace step. `role` names its stage in an Error.
  static Replacement parse(const nlohmann::json& step, std::string_view role);

  std::string apply(std::string_view text) const;

  // Not empty.
  std::string from;
  std::string to;
};

}  // namespace gradatim::hub
