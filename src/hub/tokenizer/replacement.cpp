#include "hub/tokenizer/replacement.h"

#include <nlohmann/json.hpp>

#include "hub/tokenizer/fields.h"

namespace gradatim::hub {

Replacement Replacement::parse(const nlohmann::json& step, std::string_view role) {
  std::string from = string_field(field(step, "pattern"), "String");
  if (from.empty()) refuse(role, "Replace with no String");
  return {std::move(from), string_field(step, "content")};
}

std::string Replacement::apply(std::string_view text) const {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

}  // namespace gradatim::hub
