// Checkpoints that hold a vision tower beside a text model. We read and save the text model alone.
#pragma once

#include "hub/section.h"

namespace gradatim::hub {

// The values of model_type.
std::vector<std::string_view> multimodal_types();

// The config.json that the text model would have by itself; nothing if the file is that already.
std::optional<nlohmann::json> text_model_config(const Section& file);

// A stored tensor's name in the text model, which for a plain checkpoint is the same. Nothing for
// one of the vision tower, or of the head that drafts further tokens.
std::optional<std::string> name_in_text_model(std::string_view stored);

// Whether transformers' AutoModelForCausalLM loads the tower too, so that an adapter's names must
// be those within the whole model.
bool loads_with_tower(const Section& file);

// Of a path in the text model.
std::string name_beside_tower(std::string_view path);

// Matches the tower's modules, as PEFT's exclude_modules.
inline constexpr const char* kTowerModules = ".*(vision_tower|multi_modal_projector).*";

}  // namespace gradatim::hub
