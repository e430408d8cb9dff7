#include "hub/detokenizer.h"

#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {

std::string Detokenizer::add(TokenId id) {
  if (id >= tokenizer_.vocabulary_size()) return "";
  held_ += tokenizer_.decode({&id, 1}, SpecialTokens::omit);
  const std::size_t size = finished_size(held_);
  std::string text = repaired(std::string_view(held_).substr(0, size));
  held_.erase(0, size);
  return text;
}

std::string Detokenizer::rest() const { return repaired(held_); }

}  // namespace gradatim::hub
