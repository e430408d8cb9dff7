#include "hub/tokenizer/classes.h"

#include <array>

#include "hub/section.h"

namespace gradatim::hub {
namespace {

using Json = nlohmann::json;

constexpr const char* kClassKey = "tokenizer_class";

// Each may also end in "Fast". A class is saved under the first of its names.
constexpr auto kClassNames = std::to_array<std::pair<std::string_view, TokenizerClass>>({
    {"TokenizersBackend", TokenizerClass::plain},
    {"PreTrainedTokenizer", TokenizerClass::plain},
    {"GPT2Tokenizer", TokenizerClass::gpt2},
    {"GPTNeoXTokenizer", TokenizerClass::gpt_neox},
    {"Qwen2Tokenizer", TokenizerClass::qwen2},
});

constexpr const char* kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

std::optional<TokenizerClass> class_named(const Json& name) {
  for (const auto& [known, kind] : kClassNames) {
    if (name == known || name == std::string(known) + "Fast") return kind;
  }
  return std::nullopt;
}

// Nothing if the class is one that we do not implement.
std::optional<TokenizerClass> picked_class(const Section& config, const Section& model) {
  const Json type = model.object().value("model_type", Json());
  // transformers overrules the stated class for this architecture alone.
  if (type == "qwen2") return TokenizerClass::qwen2;
  for (const Section* file : {&config, &model}) {
    if (file->has(kClassKey)) return class_named(file->at(kClassKey));
  }
  return type == "gpt2"    ? TokenizerClass::gpt2
         : type == "qwen3" ? TokenizerClass::qwen2
                           : TokenizerClass::plain;
}

}  // namespace

TokenizerClass find_tokenizer_class(const Repository& repository) {
  const SettingsFile config(repository, "tokenizer_config.json");
  const SettingsFile model(repository, "config.json");
  if (const auto kind = picked_class(*config, *model)) return *kind;
  const Section& file = config->has(kClassKey) ? *config : *model;
  file.reject(kClassKey,
              "Gradatim supports only the byte-level BPE of GPT2Tokenizer, GPTNeoXTokenizer, "
              "Qwen2Tokenizer and PreTrainedTokenizerFast; the last takes tokenizer.json as it is");
}

std::string with_tokenizer_class(const std::string& config, const Repository& repository) {
  const std::optional<TokenizerClass> kind = picked_class(
      *SettingsFile(repository, "tokenizer_config.json"), *SettingsFile(repository, "config.json"));
  if (!kind) return config;
  // The order of the keys numbers any tokens that they add.
  auto settings = nlohmann::ordered_json::parse(config.empty() ? "{}" : config);
  const Json stated = settings.value(kClassKey, nlohmann::ordered_json());
  if (stated.is_null() ? kind == TokenizerClass::plain : class_named(stated) == kind) return config;
  const auto class_of = [](const auto& entry) { return entry.second; };
  settings[kClassKey] = std::ranges::find(kClassNames, *kind, class_of)->first;
  return settings.dump(2) + "\n";
}

std::map<std::string, std::string> default_tokens(TokenizerClass kind) {
  if (kind == TokenizerClass::plain) return {};
  const std::string end = "<|endoftext|>";
  std::map<std::string, std::string> tokens = {{"eos_token", end}, {"unk_token", end}};
  tokens[kind == TokenizerClass::qwen2 ? "pad_token" : "bos_token"] = end;
  if (kind == TokenizerClass::gpt_neox) tokens["pad_token"] = "<|padding|>";
  return tokens;
}

void replace_stages(Json& file, TokenizerClass kind, bool add_prefix_space) {
  if (kind == TokenizerClass::plain) return;
  for (const char* option : {"dropout", "fuse_unk", "ignore_merges", "unk_token"})
    file["model"].erase(option);
  for (const char* stage : {"added_tokens", "decoder", "normalizer"}) file.erase(stage);
  if (kind == TokenizerClass::gpt_neox) file.erase("post_processor");
  if (kind != TokenizerClass::gpt2) file["normalizer"] = {{"type", "NFC"}};

  Json steps = Json::array();
  if (kind == TokenizerClass::qwen2) {
    steps.push_back(
        {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", kQwen2Pattern}}}});
  }
  steps.push_back({{"type", "ByteLevel"},
                   {"add_prefix_space", add_prefix_space},
                   {"use_regex", kind != TokenizerClass::qwen2}});
  file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
}

}  // namespace gradatim::hub
