#pragma once

#include <gradatim/tokenizer.h>

#include <string>

namespace gradatim::hub {

// Turns tokens that arrive one by one into valid UTF-8. Together the pieces are what transformers'
// decode gives.
class Detokenizer {
 public:
  // A text of its own, such as a reply, loses the space that the tokenizer puts before a text. One
  // that continues a prompt keeps it.
  enum class Start : std::uint8_t { own_text, continuation };

  Detokenizer(Tokenizer tokenizer, Start start, SpecialTokens special = SpecialTokens::omit)
      : tokenizer_(std::move(tokenizer)),
        special_(special),
        is_at_start_(start == Start::own_text) {}

  // The text that is now certain. A model's vocabulary is often padded with ids that the tokenizer
  // lacks, and those stand for no text.
  std::string add(TokenId id);
  // What is held back, as it reads if no more tokens come.
  std::string rest() const;

 private:
  std::string stripped(std::string text) const;

  Tokenizer tokenizer_;
  SpecialTokens special_;
  bool is_at_start_;
  // The start of a character, from byte-level tokens.
  std::string unfinished_;
  // A run of byte-fallback tokens is valid or invalid as a whole, so it waits for its end.
  std::string run_;
};

}  // namespace gradatim::hub
