// The families of models, and how each reads its config.json.
#pragma once

#include <span>

#include "hub/model_config.h"
#include "hub/section.h"

namespace gradatim::hub {

// Far beyond any real model.
inline constexpr std::int64_t kMaxLayers = 1024;

struct ModelFamily {
  std::string_view model_type;
  // What transformers calls the model with its head, and without.
  std::string_view class_name, headless_class_name;
  ModelConfig (*read)(const Section& file);
  // What some published files call it instead.
  std::string_view other_class_name;
};

std::span<const ModelFamily> model_families();

}  // namespace gradatim::hub
