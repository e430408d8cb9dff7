#pragma once

#include <ctime>
#include <optional>

#include "data/record.h"
#include "data/sequence.h"
#include "hub/chat_template.h"
#include "hub/repository.h"

namespace gradatim::data {

// Tokenizes records for one model, and marks the loss's targets.
class Encoder {
 public:
  // `now` is for chat templates that print the date. A resumed run must pass the same one.
  explicit Encoder(hub::Repository repository, std::time_t now = std::time(nullptr));

  const hub::Tokenizer& tokenizer() const { return tokenizer_; }
  std::optional<hub::TokenId> eos() const { return eos_; }

  // The whole example, or an empty sequence if it has no targets. Roles past `length` may be wrong,
  // since the caller truncates there.
  Sequence encode(const Record& record, std::int64_t length);

 private:
  Sequence encode_completion(const std::string& prompt, const std::string& completion) const;
  Sequence encode_instruction(const Instruction& record, std::int64_t length);
  Sequence encode_chat(const Chat& chat, std::int64_t length);
  std::vector<hub::TokenId> encode_text(std::string_view text) const;
  // Read on first use, so that an unsupported template is an error only for chat data.
  const std::optional<hub::ChatTemplate>& chat_template();

  hub::Repository repository_;
  std::time_t now_;
  hub::Tokenizer tokenizer_;
  std::optional<hub::TokenId> bos_, eos_;
  bool sought_template_ = false;
  std::optional<hub::ChatTemplate> chat_template_;
};

}  // namespace gradatim::data
