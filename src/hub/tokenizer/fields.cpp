#include "hub/tokenizer/fields.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace gradatim::hub {

using Json = nlohmann::json;

const Json& field(const Json& object, std::string_view key) {
  static const Json kNull;
  if (!object.is_object()) fail("a JSON {} stands where '{}' is expected", object.type_name(), key);
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

bool flag_field(const Json& object, std::string_view key, bool absent) {
  const Json& value = field(object, key);
  if (value.is_null()) return absent;
  if (!value.is_boolean()) fail("'{}' must be true or false", key);
  return value.get<bool>();
}

std::string string_field(const Json& object, std::string_view key) {
  const Json& value = field(object, key);
  if (value.is_null()) return "";
  if (!value.is_string()) fail("'{}' must be a string", key);
  return value.get<std::string>();
}

const std::vector<Json>& list_field(const Json& object, std::string_view key) {
  static const std::vector<Json> kEmpty;
  const Json& value = field(object, key);
  if (value.is_null()) return kEmpty;
  if (!value.is_array()) fail("'{}' must be a list", key);
  return value.get_ref<const Json::array_t&>();
}

TokenId token_id(const Json& value, std::string_view token) {
  constexpr std::uint64_t kLimit = std::numeric_limits<TokenId>::max();
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() >= kLimit) {
    fail("the id of '{}' must be a whole number below {}", token, kLimit);
  }
  return value.get<TokenId>();
}

std::vector<const Json*> steps_of(const Json& stage, std::string_view key) {
  if (stage.is_null()) return {};
  if (string_field(stage, "type") != "Sequence") return {&stage};
  std::vector<const Json*> steps;
  for (const Json& part : list_field(stage, key)) {
    const std::vector<const Json*> inner = steps_of(part, key);
    steps.insert(steps.end(), inner.begin(), inner.end());
  }
  return steps;
}

void refuse(std::string_view role, std::string_view kind) {
  fail(
      "its {} is {}, which is not supported; use a model with byte-level BPE, as in Llama 3 or "
      "Qwen, or with byte-fallback BPE, as in Llama 2 or Gemma",
      role, kind.empty() ? "of no stated type" : kind);
}

}  // namespace gradatim::hub
