#include "hub/named_tokens.h"

#include <nlohmann/json.hpp>

#include "hub/section.h"
#include "hub/text_file.h"
#include "hub/tokenizer/config.h"

namespace gradatim::hub {
namespace {

using Json = nlohmann::json;

std::optional<TokenId> id_in_config(const std::string& name, const Section& model,
                                    const Tokenizer& tokenizer) {
  const Json ids = model.object().value(name + "_id", Json());
  const Json& id = ids.is_array() && !ids.empty() ? ids.front() : ids;
  if (!id.is_number_unsigned() || id >= tokenizer.vocabulary_size()) return std::nullopt;
  return id.get<TokenId>();
}

}  // namespace

TokenNames read_named_tokens(const Repository& repository) {
  // tokenizer.json is long, and names one token at most.
  const TokenizerClass kind = find_tokenizer_class(repository, Json::object());
  const auto path =
      takes_pad_token_from_file(kind) ? repository.find("tokenizer.json") : std::nullopt;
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
  return id_in_config(name, *model, tokenizer);
}

std::vector<TokenId> encode_with_one_bos(std::string_view text, const Tokenizer& tokenizer,
                                         std::optional<TokenId> bos) {
  std::vector<TokenId> tokens = tokenizer.encode(text);
  if (tokens.size() >= 2 && tokens[0] == bos && tokens[1] == bos) tokens.erase(tokens.begin());
  return tokens;
}

TokenNames read_stated_tokens(const Repository& repository) {
  TokenNames tokens;
  for (const char* file_name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const SettingsFile file(repository, file_name);
    for (const std::string_view name : kStandardTokenNames) {
      Json token = file->object().value(name, Json());
      if (token.is_object()) token = token.value("content", Json());
      if (token.is_string()) tokens.emplace(name, token.get<std::string>());
    }
  }
  return tokens;
}

std::optional<TokenId> find_stated_token(const std::string& name, const Repository& repository,
                                         const Tokenizer& tokenizer) {
  if (const TokenNames tokens = read_stated_tokens(repository); tokens.contains(name)) {
    if (const auto id = tokenizer.find(tokens.at(name))) return id;
  }
  return id_in_config(name, *SettingsFile(repository, "config.json"), tokenizer);
}

}  // namespace gradatim::hub
