#include "hub/multimodal.h"

#include <array>

namespace gradatim::hub {
namespace {

struct Multimodal {
  std::string_view model_type;
  // Unless text_config names another.
  std::string_view text_type;
  std::string_view class_name, text_class_name;
  bool loads_with_tower;
};

constexpr auto kMultimodal = std::to_array<Multimodal>({
    {"gemma3", "gemma3_text", "Gemma3ForConditionalGeneration", "Gemma3ForCausalLM", true},
    {"mistral3", "mistral", "Mistral3ForConditionalGeneration", "MistralForCausalLM", true},
    {"qwen3_5", "qwen3_5_text", "Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM", false},
});

// Each as it is stored, and as the text model has it. The first are from before transformers 4.52.
constexpr auto kTextPrefixes = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"language_model.", ""}, {"model.language_model.", "model."}});

constexpr auto kOtherParts =
    std::to_array<std::string_view>({"vision_tower.", "multi_modal_projector.", "visual.", "mtp."});

const Multimodal* multimodal_of(const Section& file) {
  for (const Multimodal& kind : kMultimodal) {
    if (file.has("model_type") && file.at("model_type") == kind.model_type) return &kind;
  }
  return nullptr;
}

}  // namespace

std::vector<std::string_view> multimodal_types() {
  std::vector<std::string_view> types;
  types.reserve(kMultimodal.size());
  for (const Multimodal& kind : kMultimodal) types.push_back(kind.model_type);
  return types;
}

std::optional<nlohmann::json> text_model_config(const Section& file) {
  using nlohmann::json;
  const Multimodal* kind = multimodal_of(file);
  if (kind == nullptr) return std::nullopt;
  file.allow_only("architectures",
                  {json::array({kind->class_name}), json::array({kind->text_class_name})});
  if (!file.is_set("text_config")) file.reject("text_config", "must describe the text model");
  const Section section = file.section("text_config");
  section.allow_only("model_type", {kind->text_type});
  json text = section.object();
  text["model_type"] = kind->text_type;
  text["architectures"] = json::array({kind->text_class_name});
  // These describe the checkpoint as a whole.
  for (const char* key :
       {"auto_map", "bos_token_id", "dtype", "eos_token_id", "quantization_config",
        "tie_word_embeddings", "torch_dtype", "transformers_version"}) {
    if (file.has(key)) text[key] = file.at(key);
  }
  // transformers writes its default at the top, and then does not tie a head that is stored.
  if (!section.flag("tie_word_embeddings", true)) text["tie_word_embeddings"] = false;
  return text;
}

std::optional<std::string> name_in_text_model(std::string_view stored) {
  const std::string_view part = stored.starts_with("model.") ? stored.substr(6) : stored;
  if (std::ranges::any_of(kOtherParts, [&](auto start) { return part.starts_with(start); }))
    return std::nullopt;
  for (const auto& [start, replacement] : kTextPrefixes) {
    if (stored.starts_with(start))
      return std::string(replacement).append(stored.substr(start.size()));
  }
  return std::string(stored);
}

bool loads_with_tower(const Section& file) {
  const Multimodal* kind = multimodal_of(file);
  return kind != nullptr && kind->loads_with_tower;
}

std::string name_beside_tower(std::string_view path) {
  const auto& [whole, alone] = kTextPrefixes.back();
  return path.starts_with(alone) ? std::string(whole).append(path.substr(alone.size()))
                                 : std::string(path);
}

}  // namespace gradatim::hub
