#pragma once

#include <string>

#include "hub/tokenizer.h"

namespace gradatim::hub {

// Turns tokens that arrive one by one into valid UTF-8. Together the pieces are what transformers'
// decode gives with skip_special_tokens.
class Detokenizer {
 public:
  explicit Detokenizer(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  // The text that is now certain. A model's vocabulary is often padded with ids that the tokenizer
  // lacks, and those stand for no text.
  std::string add(TokenId id);
  // What is held back, as it reads if no more tokens come.
  std::string rest() const;

 private:
  Tokenizer tokenizer_;
  std::string held_;
};

}  // namespace gradatim::hub
