#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "hub/tokenizer/pattern.h"

namespace gradatim::hub {

// Cuts text into the words that merges stay within.
class PreTokenizer {
 public:
  // From the "pre_tokenizer" of a tokenizer.json: any Split and Digits steps, then ByteLevel.
  explicit PreTokenizer(const nlohmann::json& stage);

  void split(std::string_view text, const PieceVisitor& visit) const { split_from(0, text, visit); }

 private:
  struct Step {
    std::optional<Pattern> pattern;
    bool add_prefix_space = false;
  };

  static Step parse_step(const nlohmann::json& step, bool last);
  void split_from(std::size_t index, std::string_view text, const PieceVisitor& visit) const;

  std::vector<Step> steps_;
};

}  // namespace gradatim::hub
