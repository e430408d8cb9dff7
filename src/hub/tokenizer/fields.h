// Reading the parts of a tokenizer.json. A field that is null counts as absent.
#pragma once

#include <gradatim/tokenizer.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace gradatim::hub {

// Null if `object` has no such field.
const nlohmann::json& field(const nlohmann::json& object, std::string_view key);

// These throw if the field has another type. An absent string or list is empty.
bool flag_field(const nlohmann::json& object, std::string_view key, bool absent = false);
std::string string_field(const nlohmann::json& object, std::string_view key);
const std::vector<nlohmann::json>& list_field(const nlohmann::json& object, std::string_view key);

// `value` as the id of `token`.
TokenId token_id(const nlohmann::json& value, std::string_view token);

// The steps of a stage in order: none if it is null, and all those of a Sequence, which lists them
// under `key`.
std::vector<const nlohmann::json*> steps_of(const nlohmann::json& stage, std::string_view key);

// Throws an Error that names what the file asks for and what is supported.
[[noreturn]] void refuse(std::string_view role, std::string_view kind);

}  // namespace gradatim::hub
