#include "hub/named_tokens.h"

#include <nlohmann/json.hpp>

#include "hub/section.h"
#include "hub/text_file.h"
#include "hub/tokenizer/config.h"

namespace gradatim::hub {

using Json = nlohmann::json;

std::map<std::string, std::string> read_named_tokens(const Repository& repository) {
  const auto path = repository.find("tokenizer.json");
  return read_tokenizer_config(repository, path ? read_json(*path) : Json::object()).named_tokens;
}

std::optional<TokenId> find_named_token(const std::string& name, const Repository& repository,
                                        const Tokenizer& tokenizer) {
  const SettingsFile model(repository, "config.json");
  // tokenizer.json is long, and names neither token.
  const TokenizerConfig config = read_tokenizer_config(repository, Json::object());
  if (const auto token = config.named_tokens.find(name); token != config.named_tokens.end()) {
    // A class adds its default token even to a vocabulary that was made without it.
    const bool is_default = default_tokens(config.kind)[name] == token->second;
    const std::int64_t embeddings = model->integer("vocab_size").value_or(Section::kMaxExtent);
    const auto id = tokenizer.find(token->second);
    if (id && (*id < embeddings || !is_default)) return id;
  }
  const Json ids = model->object().value(name + "_id", Json());
  const Json& id = ids.is_array() && !ids.empty() ? ids.front() : ids;
  if (!id.is_number_unsigned() || id >= tokenizer.vocabulary_size()) return std::nullopt;
  return id.get<TokenId>();
}

}  // namespace gradatim::hub
