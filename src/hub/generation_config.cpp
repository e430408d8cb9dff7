#include "hub/generation_config.h"

#include <array>

#include "hub/multimodal.h"
#include "hub/text_file.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {
namespace {

// Keys of our own, which transformers keeps and ignores.
constexpr const char* kPromptFormatKey = "gradatim_prompt_format";
constexpr const char* kTemplateVariablesKey = "gradatim_chat_template_kwargs";

// What old models keep in config.json, and a new generation_config.json would otherwise hide.
constexpr std::array kGenerationKeys = {"bos_token_id",
                                        "eos_token_id",
                                        "pad_token_id",
                                        "do_sample",
                                        "temperature",
                                        "top_k",
                                        "top_p",
                                        "min_p",
                                        "typical_p",
                                        "repetition_penalty",
                                        "no_repeat_ngram_size",
                                        "num_beams",
                                        "max_length",
                                        "max_new_tokens",
                                        "min_length",
                                        "bad_words_ids",
                                        "suppress_tokens"};

// One value, or a list of them.
nlohmann::json list_at(const Section& file, const std::string& key) {
  if (!file.has(key)) return nlohmann::json::array();
  return file.at(key).is_array() ? file.at(key) : nlohmann::json::array({file.at(key)});
}

std::vector<TokenId> end_tokens_of(const Section& file) {
  const nlohmann::json ids = list_at(file, "eos_token_id");
  if (!std::ranges::all_of(ids, &nlohmann::json::is_number_integer))
    file.reject("eos_token_id", "must be a token's id or a list of them");
  return ids.get<std::vector<TokenId>>();
}

template <class T>
std::vector<T> joined(std::vector<T> list, const std::set<T>& more) {
  for (const T& value : more) {
    if (std::ranges::count(list, value) == 0) list.push_back(value);
  }
  return list;
}

}  // namespace

std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  const bool has_input = !is_blank(input);
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately "
      "completes the request.\n\n### Instruction:\n{}\n\n{}### Response:\n",
      has_input ? ", paired with an input that provides further context" : "", instruction,
      has_input ? fmt::format("### Input:\n{}\n\n", input) : "");
}

GenerationConfig::GenerationConfig(const ModelSource& source) {
  std::optional<std::filesystem::path> path = source.for_text().find(kGenerationConfigFile);
  is_adapters_ = path && &source.for_text() != &source.base();
  if (!path) path = source.base().find(kGenerationConfigFile);
  is_model_config_ = !path;
  const std::filesystem::path model_config = source.base().get("config.json");
  const std::string in_model = model_config.string() + ": ";
  const nlohmann::json whole = read_json(model_config);
  const nlohmann::json model = text_model_config({whole, in_model}).value_or(whole);
  contents_ = path ? read_json(*path) : model;
  where_ = path ? path->string() + ": " : in_model;
  end_tokens_ = end_tokens_of(section().has("eos_token_id") ? section() : Section(model, in_model));
}

std::vector<std::string> GenerationConfig::end_strings() const {
  const nlohmann::json strings = list_at(section(), "stop_strings");
  const auto is_text = [](const nlohmann::json& value) {
    return value.is_string() && !value.get<std::string>().empty();
  };
  if (!std::ranges::all_of(strings, is_text))
    section().reject("stop_strings", "must be some text or a list of texts");
  return strings.get<std::vector<std::string>>();
}

std::optional<PromptFormat> GenerationConfig::prompt_format() const {
  if (!section().has(kPromptFormatKey)) return std::nullopt;
  section().allow_only(kPromptFormatKey, {"plain", "alpaca"});
  return contents_.at(kPromptFormatKey) == "plain" ? PromptFormat::plain : PromptFormat::alpaca;
}

nlohmann::json GenerationConfig::template_variables() const {
  return section().section(kTemplateVariablesKey).object();
}

std::optional<std::string> GenerationConfig::after_training(const Prompting& prompting) const {
  nlohmann::json before = is_model_config_ ? nlohmann::json::object() : contents_;
  for (const char* key : kGenerationKeys) {
    if (section().has(key)) before[key] = contents_.at(key);
  }
  nlohmann::json after = before;
  const std::vector<TokenId> tokens = joined(end_tokens_, prompting.end_tokens);
  if (!prompting.end_tokens.empty() && tokens != end_tokens_of(section()))
    after["eos_token_id"] = tokens;
  if (!prompting.end_strings.empty())
    after["stop_strings"] = joined(end_strings(), prompting.end_strings);
  if (prompting.format) {
    after.erase(kPromptFormatKey);
    after.erase(kTemplateVariablesKey);
    if (prompting.format != PromptFormat::chat) {
      after[kPromptFormatKey] = prompting.format == PromptFormat::plain ? "plain" : "alpaca";
    } else if (!prompting.variables.is_null()) {
      after[kTemplateVariablesKey] = prompting.variables;
    }
  }
  if (after == before && !is_adapters_) return std::nullopt;
  // It says that the file adds nothing to config.json, and makes transformers drop other keys.
  after.erase("_from_model_config");
  return after.dump(2) + "\n";
}

GenerationConfig GenerationConfig::trained(const Prompting& prompting) const {
  GenerationConfig config = *this;
  if (const auto text = after_training(prompting)) config.contents_ = nlohmann::json::parse(*text);
  config.end_tokens_ = joined(end_tokens_, prompting.end_tokens);
  return config;
}

Companions trained_companions(const ModelSource& source, const Prompting& prompting,
                              bool is_adapter) {
  Companions companions = source.companions();
  if (const auto text = GenerationConfig(source).after_training(prompting)) {
    companions[kGenerationConfigFile] = *text;
  } else if (is_adapter) {
    companions.erase(kGenerationConfigFile);  // An adapter uses its base's.
  }
  return companions;
}

}  // namespace gradatim::hub
