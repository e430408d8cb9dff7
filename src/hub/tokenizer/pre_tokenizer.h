#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "hub/tokenizer/bpe.h"
#include "hub/tokenizer/pattern.h"
#include "hub/tokenizer/place.h"
#include "hub/tokenizer/replacement.h"

namespace gradatim::hub {

// Bytes if the "pre_tokenizer" of a tokenizer.json has a ByteLevel step.
Alphabet alphabet_after(const nlohmann::json& stage);

// Cuts text into the words that merges stay within.
class PreTokenizer {
 public:
  // From the "pre_tokenizer" of a tokenizer.json: any Split, Digits and Metaspace steps, and then
  // perhaps ByteLevel. With no steps, a text is one word.
  explicit PreTokenizer(const nlohmann::json& stage);

  void split(std::string_view text, Place place, const PieceVisitor& visit) const {
    split_from(0, text, place, visit);
  }

 private:
  // Does these in order.
  struct Step {
    std::optional<Replacement> replacement;
    // Goes before a piece that lacks it, and that is at one of these places.
    std::string prefix;
    std::vector<Place> prefixed;
    std::optional<Pattern> pattern;
    Cut cut = Cut::around;
  };

  static Step parse_step(const nlohmann::json& step, bool last);
  static Step parse_split(const nlohmann::json& step);
  static Step parse_metaspace(const nlohmann::json& step);
  void split_from(std::size_t index, std::string_view text, Place place,
                  const PieceVisitor& visit) const;

  std::vector<Step> steps_;
};

}  // namespace gradatim::hub
