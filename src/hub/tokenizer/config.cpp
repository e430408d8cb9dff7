#include "hub/tokenizer/config.h"

#include <charconv>
#include <set>

#include "hub/section.h"
#include "hub/text_file.h"
#include "hub/tokenizer/fields.h"

namespace gradatim::hub {
namespace {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

using NamedTokens = nlohmann::ordered_map<std::string, AddedToken>;
using TokensById = std::map<TokenId, AddedToken>;

// The special tokens that the files have declared so far.
struct Declarations {
  // A null in a file removes the class's default, and is kept here as nothing.
  std::map<std::string, std::optional<AddedToken>, std::less<>> standard;
  // A model's own names. transformers collects them in two passes, and the second wins.
  NamedTokens weak, strong;
  std::optional<std::vector<AddedToken>> unnamed;
  // special_tokens_map.json's older list, which counts only if there is no other.
  std::vector<AddedToken> additional;
};

// Calls `read` with the file's contents, if it exists, and names the file in any Error.
void read_if_present(const Repository& repository, const std::string& name, const auto& read) {
  const std::optional<std::filesystem::path> path = repository.find(name);
  if (!path) return;
  read_json(*path);  // It reports bad syntax, but does not keep the order of the keys.
  try {
    read(OrderedJson::parse(read_text(*path)));
  } catch (const Error& error) {
    fail("{}: {}", path->string(), error.what());
  }
}

AddedToken special_token(std::string content) {
  return {.content = std::move(content), .special = true};
}

AddedToken declared_token(const std::string& key, const OrderedJson& value) {
  if (value.is_string()) return special_token(value.get<std::string>());
  if (!value.contains("content"))
    fail("{} has {:.80}, which is neither a string nor a token with a 'content'", key,
         value.dump());
  return parse_added_token(value);
}

std::vector<AddedToken> declared_list(const std::string& key, const OrderedJson& list) {
  if (!list.is_array() && !list.is_null()) fail("{} must be a list of tokens", key);
  std::vector<AddedToken> tokens;
  for (const OrderedJson& value : list) tokens.push_back(declared_token(key, value));
  return tokens;
}

void declare_all(const OrderedJson& object, NamedTokens& tokens) {
  for (const auto& [name, value] : object.items()) tokens[name] = declared_token(name, value);
}

// Returns false if the key is no standard name.
bool declare_standard(const std::string& key, const OrderedJson& value, Declarations& declared) {
  if (std::ranges::count(kStandardTokenNames, key) == 0) return false;
  declared.standard[key] =
      value.is_null() ? std::nullopt : std::optional(declared_token(key, value));
  return true;
}

void declare_from_config(const OrderedJson& config, Declarations& declared) {
  for (const auto& [key, value] : config.items()) {
    if (declare_standard(key, value, declared) || !key.ends_with("_token")) continue;
    if (value.is_string()) declared.strong[key] = declared_token(key, value);
    if (value.contains("__type")) declared.weak[key] = declared_token(key, value);
  }
  const auto extra = config.find("extra_special_tokens");
  const bool has_extra = extra != config.end();
  if (has_extra && extra->is_object()) declare_all(*extra, declared.strong);
  if (has_extra && !extra->is_object()) declared.unnamed = declared_list(extra.key(), *extra);
  if (const auto older = config.find("additional_special_tokens"); older != config.end()) {
    // It takes the place of an empty `extra_special_tokens`, which transformers 4 wrote beside it.
    if (!has_extra || extra->empty()) {
      declared.unnamed = declared_list(older.key(), *older);
    } else if (extra->is_object()) {
      declared.additional = declared_list(older.key(), *older);
    }
  }
  if (declared.strong.empty())
    declare_all(config.value("model_specific_special_tokens", OrderedJson()), declared.strong);
}

void declare_from_map(OrderedJson map, Declarations& declared) {
  for (const auto& [key, value] : map.items()) {
    if (value.contains("content")) value["special"] = true;
    if (declare_standard(key, value, declared)) continue;
    if (key.ends_with("_token") && (value.is_string() || value.is_object())) {
      declared.weak[key] = declared_token(key, value);
    } else if (key.ends_with("_token")) {
      declared.weak.erase(key);
    } else if (key == "additional_special_tokens") {
      declared.additional = declared_list(key, value);
    } else if (key == "extra_special_tokens" && value.is_object()) {
      declare_all(value, declared.strong);
      declared.unnamed.reset();
    } else if (key == "extra_special_tokens") {
      if (!declared.unnamed) declared.unnamed.emplace();
      for (AddedToken& token : declared_list(key, value)) {
        token.special = true;
        declared.unnamed->push_back(std::move(token));
      }
    }
  }
}

TokensById read_decoder(const OrderedJson& decoder) {
  if (!decoder.is_object()) fail("added_tokens_decoder must map ids to tokens");
  TokensById tokens;
  for (const auto& [key, value] : decoder.items()) {
    TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size())
      fail("added_tokens_decoder has '{}' where a token's id is expected", key);
    tokens[id] = declared_token("added_tokens_decoder", value);
  }
  return tokens;
}

// From added_tokens.json, which maps spellings to ids.
TokensById read_ids(const OrderedJson& ids, const Declarations& declared) {
  std::set<std::string> special;
  for (const auto& [name, token] : declared.standard) {
    if (token) special.insert(token->content);
  }
  for (const AddedToken& token : declared.unnamed.value_or(std::vector<AddedToken>()))
    special.insert(token.content);
  TokensById tokens;
  for (const auto& [content, id] : ids.items()) {
    const bool is_special = special.contains(content);
    tokens[token_id(id, content)] = {
        .content = content, .special = is_special, .normalized = !is_special};
  }
  return tokens;
}

NamedTokens all_named(const Declarations& declared,
                      const std::map<std::string, std::string>& defaults) {
  NamedTokens named;
  for (const std::string_view view : kStandardTokenNames) {
    const std::string name(view);
    if (const auto own = declared.strong.find(name); own != declared.strong.end()) {
      named[name] = own->second;
    } else if (const auto stated = declared.standard.find(name);
               stated != declared.standard.end()) {
      if (stated->second) named[name] = *stated->second;
    } else if (defaults.contains(name)) {
      named[name] = special_token(defaults.at(name));
    }
  }
  for (const NamedTokens* own : {&declared.weak, &declared.strong}) {
    for (const auto& [name, token] : *own) named[name] = token;
  }
  return named;
}

// The numbered tokens, and then the special ones that neither they nor `in_file` include.
std::vector<AddedToken> tokens_to_add(TokenizerClass kind, const TokensById& in_file,
                                      const TokensById& numbered, const NamedTokens& named,
                                      const std::vector<AddedToken>& unnamed) {
  std::vector<AddedToken> tokens;
  std::set<std::string> present;
  for (const auto& [id, token] : numbered) present.insert(tokens.emplace_back(token).content);
  if (kind == TokenizerClass::plain) {
    for (const auto& [id, token] : in_file) present.insert(token.content);
  }

  std::vector<AddedToken> special;
  std::set<std::string> has_name;
  for (const auto& [name, token] : named) has_name.insert(special.emplace_back(token).content);
  special.insert(special.end(), unnamed.begin(), unnamed.end());
  for (const AddedToken& token : special) {
    if (!present.contains(token.content)) tokens.push_back(token);
  }
  for (AddedToken& token : tokens) token.special |= has_name.contains(token.content);
  // This class adds its special tokens once more, which resets their options.
  if (kind == TokenizerClass::qwen2) {
    for (const AddedToken& token : special) tokens.push_back(special_token(token.content));
  }
  std::erase_if(tokens, [](const AddedToken& token) { return token.content.empty(); });
  return tokens;
}

// transformers acts on fix_mistral_regex only for a Mistral that an earlier version than 5 saved,
// or a model that does not say which version saved it.
bool may_fix_mistral_regex(const Section& model) {
  if (!model.has("transformers_version")) return true;
  const Json type = model.object().value("model_type", Json());
  return (type == "mistral" || type == "mistral3" || type == "ministral") &&
         model.at("transformers_version").dump().starts_with("\"4.");
}

// add_bos_token and add_eos_token are not read: transformers drops them when there is a
// tokenizer.json, whose post-processor then decides.
TokenizerConfig read_options(const Repository& repository, const Json& file) {
  const SettingsFile config(repository, "tokenizer_config.json");
  if (config->is_set("auto_map"))
    config->reject("auto_map", "Gradatim cannot run a tokenizer's own Python code");
  for (const char* key : {"fast_tokenizer_files", "init_inputs"}) {
    if (config->is_set(key))
      config->reject(key, "Gradatim reads the vocabulary from tokenizer.json");
  }
  if (may_fix_mistral_regex(*SettingsFile(repository, "config.json")))
    config->allow_only("fix_mistral_regex", {false});
  ClassOptions options = {.legacy = config->flag("legacy", false)};
  if (config->has("add_prefix_space"))
    options.add_prefix_space = config->flag("add_prefix_space", false);
  return {.kind = find_tokenizer_class(repository, file),
          .options = options,
          .split_special_tokens = config->flag("split_special_tokens", false)};
}

}  // namespace

TokenizerConfig read_tokenizer_config(const Repository& repository, const Json& file) {
  TokenizerConfig config = read_options(repository, file);
  std::map<std::string, std::string> defaults = default_tokens(config.kind);
  TokensById in_file;
  try {
    for (const Json& entry : list_field(file, "added_tokens")) {
      const AddedToken token = parse_added_token(entry);
      in_file[token_id(field(entry, "id"), token.content)] = token;
    }
    if (const Json& padding = field(file, "padding");
        takes_pad_token_from_file(config.kind) && !padding.is_null()) {
      defaults["pad_token"] = string_field(padding, "pad_token");
    }
  } catch (const Error& error) {
    fail("{}: {}", repository.get("tokenizer.json").string(), error.what());
  }

  Declarations declared;
  std::optional<TokensById> numbered;
  read_if_present(repository, "tokenizer_config.json", [&](const OrderedJson& settings) {
    declare_from_config(settings, declared);
    if (settings.contains("added_tokens_decoder"))
      numbered = read_decoder(settings["added_tokens_decoder"]);
  });
  // added_tokens_decoder replaced the other two files, which count only where it is absent.
  if (!numbered) {
    read_if_present(repository, "special_tokens_map.json",
                    [&](const OrderedJson& map) { declare_from_map(map, declared); });
    numbered = in_file;
    read_if_present(repository, "added_tokens.json",
                    [&](const OrderedJson& ids) { numbered->merge(read_ids(ids, declared)); });
  }

  const NamedTokens named = all_named(declared, defaults);
  for (const auto& [name, token] : named) config.named_tokens[name] = token.content;
  if (named.count("unk_token") > 0) config.options.unk_token = named.at("unk_token").content;
  config.added_tokens = tokens_to_add(config.kind, in_file, *numbered, named,
                                      declared.unnamed.value_or(declared.additional));
  return config;
}

}  // namespace gradatim::hub
