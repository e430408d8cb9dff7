#include "hub/tokenizer/normalizer.h"

#include <map>
#include <nlohmann/json.hpp>

#include "hub/tokenizer/fields.h"
#include "hub/tokenizer/replacement.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {

Normalizer::Normalizer(const nlohmann::json& stage) {
  for (const nlohmann::json* step : steps_of(stage, "normalizers"))
    steps_.push_back(parse_step(*step));
}

Normalizer::Step Normalizer::parse_step(const nlohmann::json& step) {
  const std::string kind = string_field(step, "type");
  if (kind == "Replace") {
    return [replacement = Replacement::parse(step, "normalizer")](std::string_view text, Place) {
      return replacement.apply(text);
    };
  }
  if (kind == "Prepend") {
    return [prefix = string_field(step, "prepend")](std::string_view text, Place place) {
      return (text.empty() || place == Place::inside ? "" : prefix) + std::string(text);
    };
  }
  const std::map<std::string, NormalForm> forms = {{"NFC", NormalForm::nfc},
                                                   {"NFD", NormalForm::nfd},
                                                   {"NFKC", NormalForm::nfkc},
                                                   {"NFKD", NormalForm::nfkd}};
  if (!forms.contains(kind)) refuse("normalizer", kind);
  return [form = forms.at(kind)](std::string_view text, Place) { return normalize(text, form); };
}

std::string Normalizer::apply(std::string_view text, Place place) const {
  std::string result(text);
  for (const Step& step : steps_) result = step(result, place);
  return result;
}

}  // namespace gradatim::hub
