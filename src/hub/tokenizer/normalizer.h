#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "hub/tokenizer/place.h"

namespace gradatim::hub {

// Rewrites the text between added tokens, before it is cut into words.
class Normalizer {
 public:
  // From the "normalizer" of a tokenizer.json.
  explicit Normalizer(const nlohmann::json& stage);

  std::string apply(std::string_view text, Place place) const;

 private:
  using Step = std::function<std::string(std::string_view, Place)>;

  static Step parse_step(const nlohmann::json& step);

  std::vector<Step> steps_;
};

}  // namespace gradatim::hub
