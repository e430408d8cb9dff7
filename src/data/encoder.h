#pragma once

#include <ctime>
#include <optional>

#include "data/record.h"
#include "data/sequence.h"
#include "hub/chat_template.h"
#include "hub/repository.h"

namespace gradatim::trainer {

// Turns records into one model's tokens, and marks those to learn.
class Encoder {
 public:
  // `now` is for chat templates that print the date. A resumed run must pass the same one.
  explicit Encoder(hub::Repository repository, std::time_t now = std::time(nullptr));

  const hub::Tokenizer& tokenizer() const { return tokenizer_; }
  std::optional<hub::TokenId> eos() const { return eos_; }

  // The whole example, or no tokens if it has nothing to learn. Roles past `length` may be wrong,
  // since that is where the caller will cut.
  Row encode(const hub::Record& record, std::int64_t length);

 private:
  Row encode_completion(const std::string& prompt, const std::string& completion) const;
  Row encode_instruction(const hub::Instruction& record, std::int64_t length);
  Row encode_chat(const hub::Chat& chat, std::int64_t length);
  std::vector<hub::TokenId> encode_text(std::string_view text) const;
  // Read when first needed, so that a template that is refused stops only chat data.
  const std::optional<hub::ChatTemplate>& chat_template();

  hub::Repository repository_;
  std::time_t now_;
  hub::Tokenizer tokenizer_;
  std::optional<hub::TokenId> bos_, eos_;
  bool sought_template_ = false;
  std::optional<hub::ChatTemplate> chat_template_;
};

}  // namespace gradatim::trainer
