#include "hub/tokenizer/classes.h"

#include <array>

#include "hub/section.h"
#include "hub/tokenizer/fields.h"
#include "hub/tokenizer/pre_tokenizer.h"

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
    {"Qwen3_5Tokenizer", TokenizerClass::qwen3_5},
    {"LlamaTokenizer", TokenizerClass::llama},
    {"GemmaTokenizer", TokenizerClass::gemma},
});

struct Architecture {
  std::string_view model_type;
  TokenizerClass kind;
  // Whether transformers takes this class even if the files state another.
  bool overrules = false;
};

// Any other has the plain class, unless the files state one.
constexpr auto kArchitectures = std::to_array<Architecture>({
    {"gemma", TokenizerClass::gemma},
    {"gemma2", TokenizerClass::gemma},
    {"gemma3", TokenizerClass::gemma},
    {"gemma3_text", TokenizerClass::gemma},
    {"gpt2", TokenizerClass::gpt2},
    {"ministral", TokenizerClass::plain, true},
    {"ministral3", TokenizerClass::plain, true},
    {"mistral", TokenizerClass::plain, true},
    {"mistral3", TokenizerClass::plain, true},
    {"phi3", TokenizerClass::plain, true},
    {"qwen2", TokenizerClass::qwen2, true},
    {"qwen3", TokenizerClass::qwen2},
    {"qwen3_5", TokenizerClass::qwen3_5},
    {"qwen3_5_text", TokenizerClass::qwen3_5},
});

constexpr const char* kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Combining marks count as letters.
constexpr const char* kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// SentencePiece's sign for a space.
constexpr const char* kSpaceSign = "▁";

bool is_sentencepiece(TokenizerClass kind) {
  return kind == TokenizerClass::llama || kind == TokenizerClass::gemma;
}

std::optional<TokenizerClass> class_named(const Json& name) {
  for (const auto& [known, kind] : kClassNames) {
    if (name == known || name == std::string(known) + "Fast") return kind;
  }
  return std::nullopt;
}

// Nothing if the class is one that we do not implement.
std::optional<TokenizerClass> picked_class(const Section& config, const Section& model) {
  const Json type = model.object().value("model_type", Json());
  const auto* architecture = std::ranges::find(
      kArchitectures, type.is_string() ? type.get<std::string>() : "", &Architecture::model_type);
  const bool is_listed = architecture != kArchitectures.end();
  if (is_listed && architecture->overrules) return architecture->kind;
  for (const Section* file : {&config, &model}) {
    if (file->has(kClassKey)) return class_named(file->at(kClassKey));
  }
  return is_listed ? architecture->kind : TokenizerClass::plain;
}

Json replace_step(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

void set_sentencepiece_stages(Json& file, TokenizerClass kind, const ClassOptions& options) {
  file["model"]["byte_fallback"] = true;
  file["model"]["fuse_unk"] = true;
  Json decoders = {replace_step(kSpaceSign, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (kind == TokenizerClass::gemma) {
    file["model"]["unk_token"] = options.unk_token;
    file["normalizer"] = replace_step(" ", kSpaceSign);
  } else {
    const bool adds_space = options.add_prefix_space.value_or(true);
    const char* scheme = options.legacy ? "always" : "first";
    file["pre_tokenizer"] = {{"type", "Metaspace"},
                             {"replacement", kSpaceSign},
                             {"prepend_scheme", adds_space ? scheme : "never"},
                             {"split", false}};
    if (adds_space)
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  file["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
}

void set_byte_level_stages(Json& file, TokenizerClass kind, const ClassOptions& options) {
  if (kind == TokenizerClass::gpt_neox) file.erase("post_processor");
  if (kind != TokenizerClass::gpt2) file["normalizer"] = {{"type", "NFC"}};
  Json steps = Json::array();
  if (kind == TokenizerClass::qwen2 || kind == TokenizerClass::qwen3_5) {
    const char* pattern = kind == TokenizerClass::qwen2 ? kQwen2Pattern : kQwen35Pattern;
    steps.push_back(
        {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}});
  }
  const bool splits = steps.empty();
  steps.push_back({{"type", "ByteLevel"},
                   {"add_prefix_space", options.add_prefix_space.value_or(false)},
                   {"use_regex", splits}});
  file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
}

}  // namespace

TokenizerClass find_tokenizer_class(const Repository& repository, const Json& file) {
  const SettingsFile config(repository, "tokenizer_config.json");
  const SettingsFile model(repository, "config.json");
  const Section& stating = model->has(kClassKey) && !config->has(kClassKey) ? *model : *config;
  const std::optional<TokenizerClass> kind = picked_class(*config, *model);
  if (!kind) {
    stating.reject(kClassKey,
                   "Gradatim supports only GPT2Tokenizer, GPTNeoXTokenizer, Qwen2Tokenizer, "
                   "Qwen3_5Tokenizer, LlamaTokenizer, GemmaTokenizer and PreTrainedTokenizerFast; "
                   "the last takes tokenizer.json as it is");
  }
  // Such a class would find no token for a space, and transformers then drops every one.
  if (is_sentencepiece(*kind) && alphabet_after(field(file, "pre_tokenizer")) == Alphabet::bytes) {
    stating.reject(kClassKey,
                   "tokenizer.json is byte-level, which the model's class would misread; copy the "
                   "model to a folder, and set the key to PreTrainedTokenizerFast");
  }
  return *kind;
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
  const std::string end = "<|endoftext|>";
  switch (kind) {
    case TokenizerClass::plain: break;
    case TokenizerClass::gpt2: return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
    case TokenizerClass::gpt_neox:
      return {
          {"bos_token", end}, {"eos_token", end}, {"unk_token", end}, {"pad_token", "<|padding|>"}};
    case TokenizerClass::qwen2:
    case TokenizerClass::qwen3_5:
      return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
    case TokenizerClass::llama:
      return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
    case TokenizerClass::gemma:
      return {{"bos_token", "<bos>"},
              {"eos_token", "<eos>"},
              {"unk_token", "<unk>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
  }
  return {};
}

bool takes_pad_token_from_file(TokenizerClass kind) {
  return kind == TokenizerClass::plain || kind == TokenizerClass::llama;
}

void replace_stages(Json& file, TokenizerClass kind, const ClassOptions& options) {
  if (kind == TokenizerClass::plain) return;
  for (const char* option : {"dropout", "fuse_unk", "ignore_merges", "unk_token"})
    file["model"].erase(option);
  for (const char* stage : {"added_tokens", "decoder", "normalizer", "pre_tokenizer"})
    file.erase(stage);
  (is_sentencepiece(kind) ? set_sentencepiece_stages : set_byte_level_stages)(file, kind, options);
}

}  // namespace gradatim::hub
