#include "hub/named_tokens.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/text_file.h"

namespace gradatim::hub {

using Json = nlohmann::json;

std::map<std::string, std::string> read_named_tokens(const Repository& repository) {
  std::map<std::string, std::string> tokens;
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const auto path = repository.find(file);
    if (!path) continue;
    Json entries = read_json(*path);
    for (const char* name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                             "cls_token", "mask_token"}) {
      const Json& token = entries[name].is_object() ? entries[name]["content"] : entries[name];
      if (token.is_null()) continue;
      if (!token.is_string()) fail("{}: {} must be a string", path->string(), name);
      tokens.emplace(name, token.get<std::string>());
    }
  }
  return tokens;
}

std::optional<TokenId> find_named_token(const std::string& name, const Repository& repository,
                                        const Tokenizer& tokenizer) {
  const auto tokens = read_named_tokens(repository);
  if (tokens.contains(name)) {
    if (const auto id = tokenizer.find(tokens.at(name))) return id;
  }
  const auto path = repository.find("config.json");
  if (!path) return std::nullopt;
  const Json ids = read_json(*path)[name + "_id"];
  const Json& id = ids.is_array() && !ids.empty() ? ids.front() : ids;
  if (!id.is_number_unsigned() || id >= tokenizer.vocabulary_size()) return std::nullopt;
  return id.get<TokenId>();
}

}  // namespace gradatim::hub
