#include "hub/stop_tokens.h"

#include "hub/section.h"
#include "hub/text_file.h"

namespace gradatim::hub {
namespace {

using nlohmann::json;

std::vector<TokenId> of_model(const Repository& repository) {
  for (const char* name : {"generation_config.json", "config.json"}) {
    const auto path = repository.find(name);
    if (!path) continue;
    const json contents = read_json(*path);
    const Section file(contents, path->string() + ": ");
    if (!file.has("eos_token_id")) continue;
    const json& given = file.at("eos_token_id");
    const json ids = given.is_array() ? given : json::array({given});
    if (!std::ranges::all_of(ids, &json::is_number_integer))
      file.reject("eos_token_id", "must be a token's id or a list of them");
    return ids.get<std::vector<TokenId>>();
  }
  return {};
}

std::optional<TokenId> of_tokenizer(const Repository& repository, const Tokenizer& tokenizer) {
  const auto path = repository.find("tokenizer_config.json");
  if (!path) return std::nullopt;
  json token = read_json(*path).value("eos_token", json());
  // Older files describe the token with an object.
  if (token.is_object()) token = token.value("content", json());
  return token.is_string() ? tokenizer.find(token.get<std::string>()) : std::nullopt;
}

}  // namespace

std::vector<TokenId> read_stop_tokens(const ModelSource& source, const Tokenizer& tokenizer) {
  std::vector<TokenId> ids = of_model(source.base());
  if (const auto id = of_tokenizer(source.for_text(), tokenizer)) ids.push_back(*id);
  return ids;
}

}  // namespace gradatim::hub
